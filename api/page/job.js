// One job.

import { h, update } from "./dom.js";
import { ago, count, detected, duration, empty, jobBadge, notice, percent, plural, progressBar, text } from "./parts.js";
import { rowsTable } from "./rows.js";
import { call, get, poll } from "./service.js";

const PAGE_ROWS = 10;
const EXAMPLES = 3;
const MOST_ERRORS = 50;

function figures(job) {
  const { usage, speed, request_counts: counts } = job;
  const ran = job.ended_at && job.started_at && job.ended_at - job.started_at;
  const tiles = [
    ["Answered", count(counts.completed), speed.rows_folded > 0 && `${count(speed.rows_folded)} folded`],
    ["Failed", count(counts.failed)],
    ["Rows a second", job.rows_per_second ? count(job.rows_per_second) : "–"],
    job.ended_at ? ["Ran for", ran == null ? "–" : duration(ran)] : ["Time left", job.eta_seconds == null ? "–" : duration(job.eta_seconds)],
    ["Tokens read", count(usage.input_tokens), usage.input_tokens > 0 && `${percent(speed.prompt_tokens_cached / usage.input_tokens)} from the cache`],
    ["Tokens written", count(usage.output_tokens), speed.rows_cut_off > 0 && `${percent(speed.cut_off_share)} of answers cut off`],
  ];
  const tile = ([name, value, note]) => h("div", {}, h("dt", {}, name), h("dd", {}, value, note && h("small", {}, note)));
  return h("dl", { class: "figures" }, tiles.map(tile));
}

function chart({ step_seconds: step, rows_per_second: rates }) {
  const peak = Math.max(...rates);
  if (rates.length < 2 || !peak) return null;
  const line = rates.map((rate, index) => `${index ? "L" : "M"}${(100 * index) / (rates.length - 1)} ${100 - (95 * rate) / peak}`).join("");
  const label = `Rows a second over ${duration(step * rates.length)}, peaking at ${count(peak)}`;
  return h(
    "figure",
    {},
    h("figcaption", {}, h("small", {}, label)),
    h(
      "svg",
      { class: "chart", viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
      h("path", { class: "area", d: `${line}V100H0z` }),
      h("path", { class: "line", d: line }),
    ),
  );
}

function errors(job, examples) {
  if (!job.errors.length) return null;
  const group = (error) => [
    h("h3", {}, h("code", {}, error.code ?? "error"), examples.has(error.code) && ` ${plural(error.count, "row")}`),
    text(error.message),
    examples.get(error.code)?.length > 0 && rowsTable(examples.get(error.code), job.endpoint),
  ];
  const more = job.errors.length - MOST_ERRORS;
  return [h("h2", {}, "Errors"), job.errors.slice(0, MOST_ERRORS).map((error) => h("div", { class: "cause" }, group(error))), more > 0 && h("p", {}, `And ${count(more)} more.`)];
}

function details(job) {
  const entries = [
    ["Id", job.id],
    ["Retry of", job.retry_of && h("a", { href: `#/jobs/${job.retry_of}` }, job.retry_of)],
    ["Endpoint", job.endpoint],
    ["Model revision", job.model_revision],
    ["Read as", job.detected && detected(job.detected)],
    ["Added columns", job.output_columns && Object.values(job.output_columns).join(", ")],
    ["Written to", job.settings?.output.uri],
    ...Object.entries(job.metadata ?? {}),
  ];
  return [h("h2", {}, "Details"), h("dl", { class: "details" }, entries.filter(([, value]) => value).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]))];
}

export function showJob(view, signal, id) {
  const path = `v1/jobs/${id}`;
  const [head, problem, summary, failures, finished, rest] = Array.from({ length: 6 }, () => h("section"));
  const examples = new Map();
  let cursors = [];
  let page = null;
  let charted = { at: 0 };

  async function act(question, method, tail, then) {
    if (question && !confirm(question)) return;
    update(problem);
    await call(method, path + tail).then(then, (error) => update(problem, notice("bad", error.message)));
  }

  function actions(job) {
    const { total, completed } = job.request_counts;
    const mendable = total > 0 && (completed < total || job.speed.rows_cut_off > 0 || job.warnings.length > 0 || !job.has_results);
    const download = (format) => h("a", { class: "button", href: `${path}/results?format=${format.toLowerCase()}`, download: "" }, `↓ ${format}`);
    const button = (label, kind, ...action) => h("button", { class: kind, onclick: () => act(...action) }, label);
    if (["validating", "in_progress"].includes(job.status)) return button("Cancel", "danger", "Cancel this job? Its finished rows are kept.", "POST", "/cancel", refresh);
    return job.ended_at && [
      job.has_results && ["JSONL", "CSV", "Parquet"].map(download),
      mendable && button("Retry", "", null, "POST", "/retry", (retry) => (location.hash = `#/jobs/${retry.id}`)),
      button("Delete", "danger", "Delete this job and its results?", "DELETE", "", () => (location.hash = "#/")),
    ];
  }

  function turnTo(to) {
    [cursors, page] = [to, null];
    refresh();
  }

  // Rows and examples come from S3, so each is asked for only until it is whole.
  async function load(job) {
    const { completed, failed } = job.request_counts;
    if (completed + failed === 0) return;
    const after = cursors.length ? `&after=${cursors.at(-1)}` : "";
    if (!page?.has_more) page = await get(`${path}/rows?limit=${PAGE_ROWS}${after}`);
    for (const { code, count: rows } of job.errors.slice(0, MOST_ERRORS)) {
      if ((examples.get(code)?.length ?? 0) < Math.min(rows, EXAMPLES)) examples.set(code, (await get(`${path}/rows?limit=${EXAMPLES}&error=${code}`)).data);
    }
    if (job.ended_at || Date.now() - charted.at > 4000) charted = { at: Date.now(), points: await get(`${path}/throughput`) };
  }

  function draw(job) {
    const { total, completed, failed } = job.request_counts;
    document.title = `${job.ended_at || !total ? "" : `${percent((completed + failed) / total)} `}${job.name || job.id} · Headrace`;
    const about = h("p", { class: "muted" }, jobBadge(job), " ", [job.model, job.owner].filter(Boolean).join(" · "), " · created ", ago(job.created_at));
    update(head, h("div", { class: "title" }, h("div", {}, h("h1", {}, job.name || job.id), about), h("div", { class: "actions" }, actions(job))));
    update(
      summary,
      job.waiting_reason && notice(job.waiting_code === "load_failed" ? "bad" : "warn", job.waiting_reason),
      job.warnings.map((warning) => notice("warn", warning)),
      total > 0 && h("div", { class: "card" }, h("p", { class: "standing" }, `${count(completed + failed)} of ${plural(total, "row")}`), progressBar(job.request_counts), figures(job), charted.points && chart(charted.points)),
    );
    update(failures, errors(job, examples));
    const pager = page && (cursors.length > 0 || page.has_more) && h(
      "div",
      { class: "pager" },
      h("button", { disabled: !cursors.length, onclick: () => turnTo(cursors.slice(0, -1)) }, "Previous"),
      h("button", { disabled: !page.has_more, onclick: () => page && turnTo([...cursors, page.last_id]) }, "Next"),
    );
    const none = !job.ended_at && empty("No rows have finished", "They appear here a few seconds after they do.");
    if (page || !cursors.length) update(finished, page?.data.length ? [h("h2", {}, "Finished rows"), rowsTable(page.data, job.endpoint), pager] : none);
    update(rest, details(job));
  }

  const refresh = poll(signal, async (current) => {
    const job = await get(path);
    try {
      await load(job);
    } finally {
      if (current()) draw(job);
    }
    return !job.ended_at;
  }, (error) => view.replaceChildren(empty("This job cannot be shown", error.message, " ", h("a", { href: "#/" }, "Back to the jobs"))));

  view.append(head, problem, summary, failures, finished, rest);
}
