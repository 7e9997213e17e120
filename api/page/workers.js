// The workers of the last hour.

import { h, update } from "./dom.js";
import { ago, badge, count, empty, showError, small, table, text } from "./parts.js";
import { get, poll } from "./service.js";

const ORDER = ["ready", "loading", "failed", "lost", "stopped"];
const COLUMNS = ["Model", "State", "Rows in flight", "Tokens/s", "Last seen"];

const rank = (worker) => ORDER.indexOf(worker.state);
const shortcut = ([name, { state, reason }]) =>
  h("small", { class: state === "failed" && "error" }, `The ${name} shortcut: ${state}. ${reason ?? ""}`);

const other = ([name, { state, error }]) =>
  h("small", { class: error && "error" }, `${name}: ${state}. ${error ?? ""}`);
const others = (worker) => Object.entries(worker.models).filter(([name]) => name !== worker.model);

const row = (worker) => [
  [worker.model, small(worker.host ?? worker.id), others(worker).map(other)],
  [badge(worker.state), worker.error && text(worker.error, "error"), Object.entries(worker.shortcuts).map(shortcut)],
  count(worker.rows_in_flight),
  count(worker.tokens_per_second),
  ago(worker.seen_at),
];

export function showWorkers(view, signal) {
  const list = h("div");
  async function load() {
    const { data } = await get("v1/workers");
    data.sort((one, other) => rank(one) - rank(other) || other.id.localeCompare(one.id));
    const command = h("code", {}, "headrace worker");
    const none = empty("No workers", "Jobs wait until one starts. Run ", command, ".");
    update(list, data.length ? table("workers", COLUMNS, data.map(row)) : none);
  }
  poll(signal, load, showError(list));
  view.append(h("div", { class: "title" }, h("h1", {}, "Workers")), list);
}
