// What came out of an ended job. Each count leads to its rows.

import { h } from "../base/dom.js";
import { progressBar, small } from "../base/parts.js";
import { count, neverRan, outcomeName } from "../base/words.js";

const MOST_LINES = 200;

// Each line has its `name`, its `rows`, and the `filters` that find them.
function chart(title, lines, choose) {
  const most = Math.max(0, ...lines.map(({ rows }) => rows));
  if (!most) return null;
  function item({ name, rows, filters }) {
    const parts = [
      h("span", {}, name),
      " ",
      h("b", {}, count(rows)),
      progressBar({ total: most, completed: rows }, ""),
    ];
    return h("li", {}, h("button", { disabled: !(rows && filters), onclick: () => choose(filters) }, parts));
  }
  const left = lines.length - MOST_LINES;
  const more = left > 0 && small(`And ${count(left)} more, which the filter below has.`);
  const list = h("ul", { "aria-label": title }, lines.slice(0, MOST_LINES).map(item));
  return h("div", {}, h("h3", {}, title), list, more);
}

// A row that never ran is only in the download.
const ofOutcome = ([code, rows]) => ({ name: outcomeName(code), rows, filters: !neverRan(code) && { error: code } });
const ofLabel = ({ label, rows }) => ({ name: label, rows, filters: { label } });

function ofBand({ rows, ...filters }) {
  const [from, below] = [filters.confidence_from ?? 0, filters.confidence_below ?? 1];
  return { name: `${from.toFixed(1)} to ${below.toFixed(1)}`, rows, filters };
}

export function whatCameOut({ outcomes, labels, confidence }, choose) {
  const lines = Object.entries(outcomes).map(ofOutcome);
  const charts = [
    chart("Outcomes", lines, choose),
    labels && chart("Labels", labels.map(ofLabel), choose),
    confidence && chart("Confidence", confidence.map(ofBand).reverse(), choose),
  ];
  return lines.length > 0 && [h("h2", {}, "What came out"), h("div", { class: "card counts" }, charts)];
}
