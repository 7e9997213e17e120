// A job's progress, figures and chart.

import { h } from "../base/dom.js";
import { progressBar, small, tile, tiles } from "../base/parts.js";
import { count, duration, percent, plural } from "../base/words.js";
import { countsOf, earlyPhaseOf, stallOf } from "./standing.js";

function timeTile(job) {
  if (job.ended_at) return tile("Ran for", job.started_at ? duration(job.ended_at - job.started_at) : "–");
  const phase = earlyPhaseOf(job);
  if (phase) return tile("Time left", phase.eta_seconds == null ? "–" : duration(phase.eta_seconds), "of this phase");
  return tile("Time left", job.eta_seconds == null ? "–" : duration(job.eta_seconds));
}

function figures(job) {
  const { usage, speed } = job;
  const counts = countsOf(job);
  const folded = speed.rows_folded > 0 && `${count(speed.rows_folded)} folded`;
  const reused = speed.rows_reused > 0 && `${count(speed.rows_reused)} ${job.retry_of ? "kept" : "reused"}`;
  const byProxy = job.agreement?.proxy_rows > 0 && `${count(job.agreement.proxy_rows)} by the proxy`;
  const cached = usage.input_tokens > 0 && `${percent(speed.prompt_tokens_cached / usage.input_tokens)} from the cache`;
  const cutOff = speed.rows_cut_off > 0 && `${percent(speed.cut_off_share)} of answers cut off`;
  return tiles([
    tile("Answered", count(counts.completed), [byProxy, reused, folded].filter(Boolean).join(", ")),
    tile("Failed", count(counts.failed), counts.notRun > 0 && `${count(counts.notRun)} not run`),
    tile("Rows a second", job.rows_per_second ? count(job.rows_per_second) : "–", stallOf(job)),
    timeTile(job),
    tile("Tokens read", count(usage.input_tokens), cached),
    tile("Tokens written", count(usage.output_tokens), cutOff),
  ]);
}

function chart({ step_seconds: step, rows_per_second: rates }) {
  const peak = Math.max(...rates);
  if (rates.length < 2 || !peak) return null;
  const point = (rate, index) => `${(100 * index) / (rates.length - 1)} ${100 - (95 * rate) / peak}`;
  const line = `M${rates.map(point).join("L")}`;
  const label = `Rows a second over ${duration(step * rates.length)}, peaking at ${count(peak)}`;
  const box = { class: "chart", viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label };
  const paths = [h("path", { class: "area", d: `${line}V100H0z` }), h("path", { class: "line", d: line })];
  return h("figure", {}, h("figcaption", {}, small(label)), h("svg", box, paths));
}

export function figuresCard(job, points) {
  const counts = countsOf(job);
  if (!counts.total) return null;
  const standing = h("p", { class: "standing" }, `${count(counts.done)} of ${plural(counts.total, "row")}`);
  const parts = [standing, progressBar(counts), figures(job), points && chart(points)];
  return h("div", { class: "card" }, parts);
}
