// What a job was asked: its prompt, its labels, its examples, and each setting that is not the default.

import { h } from "../base/dom.js";
import { membersOf, parsed } from "../base/json.js";
import { withNames } from "../base/names.js";
import { captioned, small, table, terms, text } from "../base/parts.js";
import { plural } from "../base/words.js";
import { chips, choicesAsTyped, isJsonObject, labelsOf } from "../options/labels.js";
import { fieldsSetBy } from "../options/requests.js";

// The job's title and details have these.
const SHOWN_ELSEWHERE = ["input", "name", "model", "choices", "sample", "reuse", "output.uri"];

// As a number, a long id would be rounded.
const exactly = (_, value, read) => (Math.abs(value) > Number.MAX_SAFE_INTEGER && read?.source ? read.source : value);

const folded = (title, ...content) => h("details", { class: "guidance" }, h("summary", {}, title), content);
const isTemplate = ({ entry }) => entry === "template";

export function shownValue(field) {
  if (typeof field.typed === "boolean") return field.typed ? "Yes" : "No";
  if (field.key === "choices" && isJsonObject(field.typed)) {
    const line = ([label, meaning]) => [label, parsed(meaning)].filter(Boolean).join(": ");
    return text([...membersOf(field.typed)].map(line).join("\n"), "", Infinity);
  }
  return isTemplate(field) ? text(field.typed, "", Infinity) : h("div", { class: "text" }, withNames(field.typed));
}

function describedLabels(choices) {
  const { descriptions } = choicesAsTyped(choices);
  const rows = descriptions.map(([label, meaning]) => [label, meaning ? text(meaning) : small("None")]);
  return (
    rows.length > 0 &&
    folded(`${plural(rows.length, "label")}, with descriptions`, table("", ["Label", "Description"], rows))
  );
}

function exampleRows({ input, answer: column, rows }) {
  const cell = ([name, value]) => captioned(name, text(value ?? ""));
  const asked = (cells) => Object.entries(JSON.parse(cells, exactly)).filter(([name]) => name !== column);
  const shown = rows.map(({ cells, answer }) => [asked(cells).map(cell), text(answer)]);
  const origin = h("p", { class: "muted" }, "From ", withNames(input), `, with the answers in its column ${column}.`);
  return folded(plural(rows.length, "example"), origin, table("", ["Example", "Answer"], shown));
}

export function promptAndSettings({ choices, examples }, request, { options }) {
  const fields = fieldsSetBy(request, options).filter(({ key }) => !SHOWN_ELSEWHERE.includes(key));
  // The model reads the system prompt first.
  const templates = fields.filter(isTemplate).sort((one, other) => (other.key === "system") - (one.key === "system"));
  const others = fields.filter((field) => !isTemplate(field));
  const card = h("div", { class: "card form asked" }, [
    templates.map((field) => captioned(field.label, shownValue(field))),
    choices && h("div", { class: "chips" }, chips(labelsOf(choices))),
    others.length > 0 && terms(others.map((field) => [field.label, shownValue(field)])),
    choices && describedLabels(request.choices),
    examples && exampleRows(examples),
  ]);
  return [h("h2", {}, "Prompt and settings"), card];
}
