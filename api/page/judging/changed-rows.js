// The rows that two jobs answered differently, side by side and a page at a time.

import { downloads, showError } from "../base/actions.js";
import { address, cursorsOf, queryOf, setParams } from "../base/address.js";
import { h, update } from "../base/dom.js";
import { Form, menu, onEdit } from "../base/form.js";
import { buttonRow, captioned, empty, goToTitle, pager, table, text } from "../base/parts.js";
import { poll } from "../base/polling.js";
import { get, LONG_SECONDS } from "../base/service.js";
import { confidenceOf, gradeBadge } from "../job/rows.js";

const PAGE_ROWS = 10;
const CHANGES = Object.entries({ "": "All that differ", fixed: "Fixed by B", broken: "Broken by B" });

function side({ output, error, confidence, correct }) {
  return [
    output !== null && text(output),
    error && text(error, "error"),
    gradeBadge(correct),
    confidenceOf(confidence),
  ];
}

function rowsTable(rows, hasGold) {
  const cells = (row) => Object.entries(row.cells).map(([name, cell]) => captioned(name, text(cell)));
  const line = (row) => [row.row, cells(row), side(row.a), side(row.b), ...(hasGold ? [text(row.gold ?? "")] : [])];
  return table("rows changes", ["Row", "Input", "A", "B", ...(hasGold ? ["Gold"] : [])], rows.map(line));
}

// `path` is the comparison's.
export function changedRows(signal, path, hasGold) {
  const form = new Form({ change: menu("Rows", CHANGES) }, address().params);
  const [list, buttons, saving, problem] = [h("div"), h("div", { class: "pager" }), h("div"), h("div")];

  async function load(isCurrent) {
    const { params } = address();
    const cursors = cursorsOf(params);
    update(list, empty("Searching…", "Large jobs take some time."));
    update(buttons);
    update(saving, buttonRow(downloads(`${path}/rows?${queryOf({ change: params.change })}`, problem)));
    const query = queryOf({ change: params.change, after: cursors.at(-1), limit: PAGE_ROWS });
    const page = await get(`${path}/changes?${query}`, LONG_SECONDS);
    if (!isCurrent()) return false;
    update(list, page.data.length > 0 ? rowsTable(page.data, hasGold) : empty("No such rows"));
    update(buttons, pager(title, cursors, page.has_more && page.last_id, turnTo));
    return false;
  }

  function turnTo(cursors) {
    setParams({ ...form.values(), after: cursors.join() });
    refresh();
  }

  function choose(change) {
    form.set({ change });
    turnTo([]);
    goToTitle(title);
  }

  const title = h("h2", { tabindex: -1 }, "Rows that differ");
  const refresh = poll(signal, load, showError(list));
  const filters = h("div", { class: "filters" }, form.fields.change, saving);
  form.showOnly(hasGold ? ["change"] : []);
  onEdit(filters, signal, () => turnTo([]));
  return { element: h("section", { class: "finished" }, title, filters, problem, list, buttons), choose };
}
