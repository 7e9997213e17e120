// One job.

import { keepPlace } from "../base/address.js";
import { h, update } from "../base/dom.js";
import {
  action,
  ago,
  inputLink,
  jobBadge,
  jobLink,
  notice,
  showError,
  showMissing,
  terms,
  warnings,
} from "../base/parts.js";
import { call, eventually, get, poll } from "../base/service.js";
import { count, detected, dotted, neverRan, percent, plural } from "../base/words.js";
import { labelsOf } from "../options/options.js";
import { failures, loadExamples } from "./failures.js";
import { figuresCard } from "./figures.js";
import { finishedRows } from "./finished.js";
import { guidance } from "./guidance.js";
import { whatCameOut } from "./outcomes.js";
import { countsOf, retriedAs } from "./standing.js";

const FORMATS = ["JSONL", "CSV", "Parquet", "xlsx"];

const CHART_MS = 4000;
// The first summary of a job from an earlier release is slow, since the service must read every answer.
const SUMMARY_SECONDS = 3600;

function notices(job) {
  const waiting = job.waiting_reason && notice(job.waiting_code === "load_failed" ? "bad" : "warn", job.waiting_reason);
  const retryOf = job.retry_of && notice("plain", "This is a retry of ", jobLink(job.retry_of), ".");
  const ending = job.rows_not_run > 0 && job.errors.find(({ code }) => neverRan(code));
  const notRun = ending && notice("warn", `${plural(job.rows_not_run, "row")} did not run. ${ending.message}`);
  // A job whose proxy answers no row says why among its warnings.
  const agreement = job.agreement && !job.agreement.reason && notice("plain", job.agreement.message);
  return [waiting, retryOf, retriedAs(job), notRun, agreement, warnings(job.warnings)];
}

function details(job) {
  const { input, reuse, output, sample, seed } = job.settings ?? {};
  const drawnFrom = job.detected?.sampled_from;
  const next = job.has_results && h("a", { href: `#/new?input=${job.id}` }, "Run another job on these results");
  const entries = [
    ["Id", job.id],
    ["Input", inputLink(input)],
    ["Sample", drawnFrom && `${count(Math.min(sample, drawnFrom))} of ${plural(drawnFrom, "row")}, by seed ${seed}`],
    ["Reuses", reuse && jobLink(reuse)],
    ["Endpoint", job.endpoint],
    ["Model revision", job.model_revision],
    ["Read as", job.detected && detected(job.detected)],
    ["Added columns", job.output_columns && Object.values(job.output_columns).join(", ")],
    ["Written to", output?.uri],
    ...Object.entries(job.metadata ?? {}),
    ["Next step", next],
  ];
  return [h("h2", {}, "Details"), terms(entries)];
}

export function showJob(view, signal, id) {
  const path = `v1/jobs/${id}`;
  const [head, problem, standing, cameOut, failed, browsed, rest] = Array.from({ length: 7 }, () => h("section"));
  const guide = h("section");
  const examples = new Map();
  const returnToPlace = keepPlace(signal);
  let job;
  let summary;
  let rows;
  let hasDrawnRows = false;
  let charted = { at: 0 };

  function asking(label, question, work) {
    return action(label, "danger", problem, async () => confirm(question) && work());
  }

  function actions() {
    const cancel = () => call("POST", `${path}/cancel`).then(refresh);
    const remove = () => call("DELETE", path).then(() => location.assign("#/"));
    const download = (format) =>
      h("a", { class: "button", href: `${path}/results?format=${format.toLowerCase()}`, download: "" }, `↓ ${format}`);
    const cancellable = ["validating", "in_progress"].includes(job.status);
    const retry = h("a", { class: "button", href: `#/jobs/${id}/retry` }, "Retry");
    return [
      cancellable && asking("Cancel", "Cancel this job? Its finished rows are kept.", cancel),
      job.has_results && FORMATS.map(download),
      job.ended_at && job.request_counts.total > 0 && retry,
      job.ended_at && asking("Delete", "Delete this job and its results?", remove),
    ];
  }

  function settle() {
    if (hasDrawnRows && (summary || !job.ended_at)) returnToPlace();
  }

  function drawRows() {
    function onDrawn() {
      hasDrawnRows = true;
      settle();
    }
    if (!rows) {
      rows = finishedRows(signal, () => job, onDrawn);
      browsed.append(rows.element);
    }
    rows.offer(labelsOf(job.settings?.choices ?? summary?.labels?.map(({ label }) => label) ?? []));
  }

  function draw() {
    const { total, done } = countsOf(job);
    const name = job.name || job.id;
    const share = job.ended_at || !total ? "" : `${percent(done / total)} `;
    // The title never has the job's name, since the browser's history would show it to the next user.
    document.title = `${share}Job · Headrace`;
    const about = [jobBadge(job), " ", dotted(job.model, job.owner), " · created ", ago(job.created_at)];
    const title = h("div", {}, h("h1", {}, name), h("p", { class: "muted" }, about));
    update(head, h("div", { class: "title" }, title, h("div", { class: "actions" }, actions())));
    update(standing, notices(job), figuresCard(job, charted.points));
    if (total) drawRows();
    update(cameOut, summary && whatCameOut(summary, rows.choose));
    update(failed, failures(job, examples, rows?.choose));
    update(rest, details(job));
    // Drawn once, since a job's settings never change, and an update would close what the user has opened.
    if (job.settings && !guide.hasChildNodes()) update(guide, guidance(job.settings));
  }

  async function loadChart(seen) {
    const isStale = seen.ended_at || Date.now() - charted.at > CHART_MS;
    if (seen.started_at && isStale) charted = { at: Date.now(), points: await get(`${path}/throughput`) };
  }

  async function loadSummary() {
    summary = await eventually(signal, `${path}/summary`, showError(cameOut), SUMMARY_SECONDS);
    draw();
    settle();
  }

  async function load(isCurrent) {
    const seen = await get(path);
    try {
      await Promise.all([loadChart(seen), loadExamples(seen, examples)]);
    } finally {
      if (isCurrent()) {
        job = seen;
        if (job.ended_at) rows?.refresh();
        draw();
      }
    }
    if (isCurrent() && job.ended_at && rows) loadSummary();
    return !seen.ended_at;
  }

  const refresh = poll(signal, load, showMissing(view, "job"));
  view.append(head, problem, standing, cameOut, failed, browsed, rest, guide);
}
