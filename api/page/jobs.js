// The list of jobs.

import { h, update } from "./dom.js";
import {
  ago,
  count,
  dotted,
  duration,
  empty,
  field,
  jobBadge,
  pager,
  progressBar,
  showError,
  small,
  table,
} from "./parts.js";
import { get, poll } from "./service.js";

const STATUSES = ["active", "completed", "failed", "cancelled", "expired"];
const COLUMNS = ["Job", "Status", "Progress", "Model", "Created"];

const option = (name) => h("option", {}, name);

function progress(job) {
  const { total, completed, failed } = job.request_counts;
  if (!total) return h("small", { class: "clipped" }, job.errors[0]?.message ?? "Reading the input");
  const eta = job.eta_seconds != null && `${duration(job.eta_seconds)} left`;
  const rows = dotted(`${count(completed + failed)} of ${count(total)}`, failed > 0 && `${count(failed)} failed`, eta);
  return [progressBar(job.request_counts), small(rows)];
}

function row(job) {
  const link = h("a", { href: `#/jobs/${job.id}` }, job.name || job.id);
  const about = small(dotted(job.retry_of && "retry", job.kind.replace("_", " "), job.owner));
  return [[link, about], jobBadge(job), progress(job), job.model ?? "–", ago(job.created_at)];
}

function nothing(filtered) {
  if (filtered) return empty("No jobs match", "Try another status or model.");
  const link = h("a", { href: "#/new" }, "Drop in a table or a batch file");
  const base = h("code", {}, new URL("v1", location.href).href);
  return empty("No jobs yet", link, ", or point an OpenAI client at ", base, ".");
}

export function showJobs(view, signal) {
  const list = h("div");
  const buttons = h("div", { class: "pager" });
  let cursors = [];
  const choice = (all) => h("select", { onchange: () => turnTo([]) }, h("option", { value: "" }, all));
  const status = choice("Any status");
  const model = choice("Any model");
  status.append(...STATUSES.map(option));
  get("v1/models")
    .then(({ data }) => model.append(...data.map(({ id }) => option(id))))
    .catch(() => {});

  function turnTo(to) {
    cursors = to;
    refresh();
  }

  async function load(current) {
    const wanted = { status: status.value, model: model.value, after: cursors.at(-1) };
    const filters = Object.entries(wanted).filter(([, value]) => value);
    const page = await get(`v1/jobs?${new URLSearchParams(filters)}`);
    if (!current()) return;
    update(list, page.data.length ? table("jobs", COLUMNS, page.data.map(row)) : nothing(filters.length));
    update(buttons, pager(page, cursors, turnTo, ["Newer", "Older"]));
  }

  const refresh = poll(signal, load, showError(list));
  const filters = h("div", { class: "filters" }, field("Status", status), field("Model", model));
  view.append(h("div", { class: "title" }, h("h1", {}, "Jobs"), filters), list, buttons);
}
