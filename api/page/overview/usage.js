// Who ran how much on which model.

import { download, showError } from "../base/actions.js";
import { address, queryOf, setParams } from "../base/address.js";
import { h, update } from "../base/dom.js";
import { Form, line, onEdit } from "../base/form.js";
import { empty, heading, notice, small, table } from "../base/parts.js";
import { poll } from "../base/polling.js";
import { get } from "../base/service.js";
import { count } from "../base/words.js";

const DAYS = { since: line("From", "", "date"), until: line("To", "", "date") };
const FIGURES = {
  jobs: "Jobs",
  rows: "Rows",
  input_tokens: "Tokens read",
  cached_tokens: "From the cache",
  output_tokens: "Tokens written",
};
const POLL_MS = 15_000;

function usageTable(data) {
  const names = Object.keys(FIGURES);
  const row = (each) => [each.owner, each.model, ...names.map((name) => count(each[name]))];
  // A job may have used two models, so the jobs have no sum.
  const sum = (name) => name !== "jobs" && h("b", {}, count(data.reduce((total, each) => total + each[name], 0)));
  const total = data.length > 1 ? [[h("b", {}, "In all"), "", ...names.map(sum)]] : [];
  return table("usage", ["Owner", "Model", ...Object.values(FIGURES)], [...data.map(row), ...total]);
}

export function showUsage(view, signal) {
  const form = new Form(DAYS, address().params);
  const [list, saving, problem] = [h("div"), h("div"), h("div")];

  async function load(isCurrent) {
    const { since, until } = form.values();
    if (since && until && since > until) {
      update(list, notice("bad", "The day in From is after the day in To."));
      return false;
    }
    const query = queryOf({ since, until });
    update(saving, download("CSV", `v1/usage?${query}&format=csv`, problem));
    const { data } = await get(`v1/usage?${query}`);
    if (isCurrent()) update(list, data.length > 0 ? usageTable(data) : empty("Nothing ran in these days"));
    return POLL_MS;
  }

  function edited() {
    setParams(form.values());
    update(list);
    refresh();
  }

  const refresh = poll(signal, load, showError(list));
  const filters = h("div", { class: "filters" }, Object.values(form.fields), saving);
  const note = small("Days are in UTC. Deleted jobs are counted, and reused rows are not.");
  onEdit(filters, signal, edited);
  view.append(heading("Usage", filters), problem, list, h("p", {}, note));
}
