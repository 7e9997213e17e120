// The list of jobs.

import { showError } from "../base/actions.js";
import { address, cursorsOf, keepPlace, queryOf, setParams } from "../base/address.js";
import { h, update } from "../base/dom.js";
import { Form, line, menu, named, onEdit } from "../base/form.js";
import { keep } from "../base/kept.js";
import { learnNames, namedJobLink, withNames } from "../base/names.js";
import { ago, empty, heading, pager, progressBar, small, table } from "../base/parts.js";
import { eventually, poll } from "../base/polling.js";
import { get } from "../base/service.js";
import { count, dotted, duration, plural, size } from "../base/words.js";
import { countsOf, jobBadge, stallOf } from "../job/standing.js";

const STATUSES = ["active", "completed", "failed", "cancelled", "expired"];
const COLUMNS = ["Job", "Status", "Progress", "Model", "Created"];
const ANY_MODEL = ["", "Any model"];
// The filters, by their names in the api.
const FILTERS = {
  name: line("Name", "", "search"),
  status: menu("Status", [["", "Any status"], ...named(STATUSES)]),
  model: menu("Model", [ANY_MODEL]),
};

const some = (rows, what) => rows > 0 && `${count(rows)} ${what}`;

const reasonOf = (job) => job.errors[0]?.message ?? job.waiting_reason ?? "Reading the input";

function progress(job) {
  const counts = countsOf(job);
  if (!counts.total) {
    return h("small", { class: "clipped" }, withNames(reasonOf(job)));
  }
  const rows = dotted(
    `${count(counts.done)} of ${count(counts.total)}`,
    some(counts.failed, "failed"),
    some(job.rows_flagged, "flagged"),
    some(job.speed.rows_cut_off, "cut off"),
    some(counts.notRun, "not run"),
    some(job.rows_per_second, "rows a second"),
    job.eta_seconds !== null && `${duration(job.eta_seconds)} left`,
    stallOf(job),
  );
  return [progressBar(counts), small(rows)];
}

function row(job) {
  const about = small(dotted(job.retry_of && "retry", job.kind.replace("_", " "), job.owner));
  return [[namedJobLink(job), about], jobBadge(job), progress(job), job.model ?? "–", ago(job.created_at)];
}

function nothing(isFiltered) {
  if (isFiltered) return empty("No jobs match", "Try another name, status or model.");
  const link = h("a", { href: "#/new" }, "Drop in a table or a batch file");
  const base = h("code", {}, new URL("v1", location.href).href);
  return empty("No jobs yet", link, ", or point an OpenAI client at ", base, ".");
}

function stored({ data, retention_seconds }) {
  const sum = (name) => data.reduce((total, owner) => total + owner[name], 0);
  const life = retention_seconds ? `for ${duration(retention_seconds)}` : "until you delete them";
  const what = `${plural(sum("jobs"), "job")} and ${plural(sum("files"), "file")}`;
  return small(`${size(sum("bytes"))} stored, in ${what}. Jobs are kept ${life}.`);
}

export async function showJobs(view, signal) {
  const form = new Form(FILTERS, address().params);
  const [list, buttons] = [h("div"), h("div", { class: "pager" })];
  const returnToPlace = keepPlace(signal);

  function turnTo(cursors) {
    setParams({ ...form.values(), after: cursors.join() });
    update(list);
    update(buttons);
    refresh();
  }

  async function load(isCurrent) {
    const { params } = address();
    const cursors = cursorsOf(params);
    // A job that is deleted leads back to this search.
    keep("jobs", location.hash || "#/");
    const query = queryOf({
      name: params.name?.trim(),
      status: params.status,
      model: params.model,
      after: cursors.at(-1),
    });
    const page = await get(`v1/jobs?${query}`);
    await learnNames(page.data.map(reasonOf));
    if (!isCurrent()) return;
    update(list, page.data.length ? table("jobs", COLUMNS, page.data.map(row)) : nothing(query));
    update(buttons, pager(title, cursors, page.has_more && page.last_id, turnTo, ["Newer", "Older"]));
    returnToPlace();
  }

  const refresh = poll(signal, load, showError(list));
  const filters = h("div", { class: "filters unlabelled" }, Object.values(form.fields));
  form.inputs.name.placeholder = "Find by name or id";
  onEdit(filters, signal, () => turnTo([]));
  const title = heading("Jobs", filters);
  title.tabIndex = -1;
  view.append(title, list, buttons);
  const models = await eventually(signal, "v1/models", showError(list));
  form.offer("model", [ANY_MODEL, ...named(models.data.map(({ id }) => id))]);
  view.append(h("p", {}, stored(await eventually(signal, "v1/storage", showError(list)))));
}
