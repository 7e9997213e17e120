// The workers of the last hour. A worker that was restarted has one row.

import { showError } from "../base/actions.js";
import { h, update } from "../base/dom.js";
import { namedJobLink } from "../base/names.js";
import { ago, badge, empty, heading, small, table, text } from "../base/parts.js";
import { poll } from "../base/polling.js";
import { get } from "../base/service.js";
import { count, plural } from "../base/words.js";

const ORDER = ["ready", "loading", "failed", "lost", "stopped"];
const COLUMNS = ["Model", "State", "Running", "Rows in flight", "Tokens/s", "Last seen"];

const rank = (worker) => ORDER.indexOf(worker.state);
const shortcut = ([name, { state, reason }]) =>
  h("small", { class: state === "failed" && "error" }, `The ${name} shortcut: ${state}. ${reason ?? ""}`);

const other = ([name, { state, error }]) =>
  h("small", { class: error && "error" }, `${name}: ${state}. ${error ?? ""}`);
const others = (worker) => Object.entries(worker.models).filter(([name]) => name !== worker.model);

const pick = ([subject, phrase]) => small(`${subject}: ${phrase}`);
const profile = (worker) => Object.entries(worker.models[worker.model]?.profile ?? {});

function state(worker) {
  const error = worker.error ?? worker.last_error;
  const restarts = worker.restarts > 0 && small(`Started again ${plural(worker.restarts, "time")}.`);
  const shown = error && text(worker.error ?? `Before that: ${error}`, "error");
  return [badge(worker.state), restarts, shown, Object.entries(worker.shortcuts).map(shortcut)];
}

function running({ jobs, other_jobs: others }) {
  const own = jobs.map((job) => h("div", {}, namedJobLink(job)));
  return jobs.length + others > 0 ? [own, others > 0 && small(`${plural(others, "job")} of other owners`)] : "–";
}

const row = (worker) => [
  [worker.model, small(worker.host ?? worker.id), profile(worker).map(pick), others(worker).map(other)],
  state(worker),
  running(worker),
  count(worker.rows_in_flight),
  count(worker.tokens_per_second),
  ago(worker.seen_at),
];

export function showWorkers(view, signal) {
  const list = h("div");
  async function load() {
    const { data } = await get("v1/workers");
    const latest = data.filter((worker) => !worker.replaced_by);
    latest.sort((one, other) => rank(one) - rank(other) || other.id.localeCompare(one.id));
    const command = h("code", {}, "headrace worker");
    const none = empty("No workers", "Jobs wait until one starts. Run ", command, ".");
    update(list, latest.length ? table("workers", COLUMNS, latest.map(row)) : none);
  }
  poll(signal, load, showError(list));
  view.append(heading("Workers"), list);
}
