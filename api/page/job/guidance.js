// What a job gives the model to go by: its labels' descriptions, and its examples.

import { h } from "../base/dom.js";
import { inputLink, small, table, text } from "../base/parts.js";
import { plural } from "../base/words.js";

// As a number, a long id would be rounded.
const exactly = (_, value, read) => (Math.abs(value) > Number.MAX_SAFE_INTEGER && read?.source ? read.source : value);

const folded = (title, ...content) => h("details", { class: "guidance" }, h("summary", {}, title), content);

function describedLabels(choices) {
  if (!choices || Array.isArray(choices)) return null;
  const rows = Object.entries(choices).map(([label, meaning]) => [label, meaning ? text(meaning) : small("None")]);
  return folded(`${plural(rows.length, "label")}, with descriptions`, table("", ["Label", "Description"], rows));
}

function exampleRows({ input, answer: column, rows }) {
  const cell = ([name, value]) => h("div", { class: "message" }, small(name), text(value ?? ""));
  const asked = (cells) => Object.entries(JSON.parse(cells, exactly)).filter(([name]) => name !== column);
  const shown = rows.map(({ cells, answer }) => [asked(cells).map(cell), text(answer)]);
  const origin = h("p", { class: "muted" }, "From ", inputLink(input), `, with the answers in its column ${column}.`);
  return folded(plural(rows.length, "example"), origin, table("", ["Example", "Answer"], shown));
}

export function guidance({ choices, examples }) {
  return [describedLabels(choices), examples && exampleRows(examples)];
}
