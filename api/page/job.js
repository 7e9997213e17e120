// One job.

import { h, update } from "./dom.js";
import {
  ago,
  count,
  detected,
  dotted,
  empty,
  jobBadge,
  notice,
  pager,
  percent,
  plural,
  showError,
  text,
} from "./parts.js";
import { rowsTable } from "./rows.js";
import { call, get, poll } from "./service.js";
import { summaryCard } from "./summary.js";

const PAGE_ROWS = 10;
const EXAMPLES = 3;
const MOST_ERRORS = 50;
const CHART_MS = 4000;

function errors(job, examples) {
  if (!job.errors.length) return null;
  const groups = job.errors.slice(0, MOST_ERRORS).map((error) => {
    const rows = examples.get(error.code);
    const title = h("h3", {}, h("code", {}, error.code ?? "error"), rows && ` ${plural(error.count, "row")}`);
    return h("div", { class: "cause" }, title, text(error.message), rows?.length > 0 && rowsTable(rows, job.endpoint));
  });
  const more = job.errors.length - MOST_ERRORS;
  return [h("h2", {}, "Errors"), groups, more > 0 && h("p", {}, `And ${count(more)} more.`)];
}

function mendable(job) {
  const { total, completed } = job.request_counts;
  if (!total) return false;
  return completed < total || job.speed.rows_cut_off > 0 || job.warnings.length > 0 || !job.has_results;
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
  const known = entries.filter(([, value]) => value);
  const terms = known.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]);
  return [h("h2", {}, "Details"), h("dl", { class: "details" }, terms)];
}

export function showJob(view, signal, id) {
  const path = `v1/jobs/${id}`;
  const [head, problem, summary, failures, finished, rest] = Array.from({ length: 6 }, () => h("section"));
  const examples = new Map();
  let cursors = [];
  let page = null;
  let charted = { at: 0 };

  function button(label, kind, question, work) {
    async function onclick() {
      if (question && !confirm(question)) return;
      update(problem);
      await work().catch(showError(problem));
    }
    return h("button", { class: kind, onclick }, label);
  }

  function actions(job) {
    const cancel = () => call("POST", `${path}/cancel`).then(refresh);
    const retry = () => call("POST", `${path}/retry`).then((made) => location.assign(`#/jobs/${made.id}`));
    const remove = () => call("DELETE", path).then(() => location.assign("#/"));
    const download = (format) =>
      h("a", { class: "button", href: `${path}/results?format=${format.toLowerCase()}`, download: "" }, `↓ ${format}`);
    const cancellable = ["validating", "in_progress"].includes(job.status);
    return [
      cancellable && button("Cancel", "danger", "Cancel this job? Its finished rows are kept.", cancel),
      job.has_results && ["JSONL", "CSV", "Parquet", "xlsx"].map(download),
      job.ended_at && mendable(job) && button("Retry", "", null, retry),
      job.ended_at && button("Delete", "danger", "Delete this job and its results?", remove),
    ];
  }

  function turnTo(to) {
    if (!page && to.length > cursors.length) return; // A second press, before the next page has come.
    [cursors, page] = [to, null];
    refresh();
  }

  // Rows and examples come from S3, so each is asked for only until it is whole.
  async function loadRows(job) {
    const { completed, failed } = job.request_counts;
    if (completed + failed === 0) return;
    const after = cursors.length ? `&after=${cursors.at(-1)}` : "";
    if (!page?.has_more) page = await get(`${path}/rows?limit=${PAGE_ROWS}${after}`);
    for (const { code, count: rows } of job.errors.slice(0, MOST_ERRORS)) {
      if (examples.get(code)?.length >= Math.min(rows, EXAMPLES)) continue;
      const found = await get(`${path}/rows?limit=${EXAMPLES}&error=${code}`);
      examples.set(code, found.data);
    }
    const stale = job.ended_at || Date.now() - charted.at > CHART_MS;
    if (stale) charted = { at: Date.now(), points: await get(`${path}/throughput`) };
  }

  function finishedRows(job) {
    if (!page?.data.length)
      return !job.ended_at && empty("No rows have finished", "They appear here a few seconds after they do.");
    const buttons = pager(page, cursors, turnTo, ["Previous", "Next"]);
    const rows = rowsTable(page.data, job.endpoint);
    return [h("h2", {}, "Finished rows"), rows, buttons && h("div", { class: "pager" }, buttons)];
  }

  function draw(job) {
    const { total, completed, failed } = job.request_counts;
    const name = job.name || job.id;
    const share = job.ended_at || !total ? "" : `${percent((completed + failed) / total)} `;
    document.title = `${share}${name} · Headrace`;
    const about = [jobBadge(job), " ", dotted(job.model, job.owner), " · created ", ago(job.created_at)];
    const title = h("div", {}, h("h1", {}, name), h("p", { class: "muted" }, about));
    update(head, h("div", { class: "title" }, title, h("div", { class: "actions" }, actions(job))));
    const waiting =
      job.waiting_reason && notice(job.waiting_code === "load_failed" ? "bad" : "warn", job.waiting_reason);
    const warnings = job.warnings.map((warning) => notice("warn", warning));
    update(summary, waiting, warnings, summaryCard(job, charted.points));
    update(failures, errors(job, examples));
    if (page || !cursors.length) update(finished, finishedRows(job));
    update(rest, details(job));
  }

  async function load(current) {
    const job = await get(path);
    try {
      await loadRows(job);
    } finally {
      if (current()) draw(job);
    }
    return !job.ended_at;
  }

  function refused(error) {
    const back = h("a", { href: "#/" }, "Back to the jobs");
    view.replaceChildren(empty("This job cannot be shown", error.message, " ", back));
  }

  const refresh = poll(signal, load, refused);
  view.append(head, problem, summary, failures, finished, rest);
}
