// A job's options as the fields of a form. The service describes the options.

import { h } from "../base/dom.js";
import { Form, foldedFields, line, lines, menu, named, number, sideBySide, tick } from "../base/form.js";
import { eventually } from "../base/polling.js";

const ROWS = { template: 3, labels: 2, schema: 5 };
const HOW_TO_TYPE = { pairs: " Give a JSON object." };
const HINTS = {
  "read.separator": "The character between cells. For a tab, type \\t.",
  choices: 'The allowed answers, between commas, as in a, b, "c, d", or one on each line.',
  gold: "The column of right answers to score against, if the table has one. Most of its cells may be empty.",
};
const THREE_WAYS = Object.entries({ "": "Default", true: "Yes", false: "No" });

export async function loadOptions(signal, onRefusal) {
  const asked = ["v1/options", "v1/models"].map((path) => eventually(signal, path, onRefusal));
  const [described, models] = await Promise.all(asked);
  return { ...described, models: models.data.map(({ id }) => id) };
}

// A group has a field for each of its parts. Only the commonest params do, and the rest are typed as JSON.
export const isGroup = (option) => option.parts.length > 0 && option.name !== "params";

// Each field's `key` is its path in a request, such as truncate.column.
export function fieldsOf(option) {
  const parts = option.parts.map((part) => ({ ...part, key: `${option.name}.${part.name}` }));
  return isGroup(option) ? parts : [...parts, { ...option, key: option.name }];
}

export const keysOf = (options) => options.flatMap(fieldsOf).map(({ key }) => key);
export const namesColumns = ({ entry }) => entry === "column" || entry === "columns";

function inputFor(field, models) {
  const { label, type, entry } = field;
  const hint = HINTS[field.key] ?? field.help + (HOW_TO_TYPE[entry] ?? "");
  if (field.key === "model") return menu(label, named(models));
  if (field.key === "agreement.proxy") return menu(label, [["", "None"], ...named(models)], hint);
  if (field.values) return menu(label, [["", "Default"], ...named(field.values)], hint);
  if (type === "boolean")
    return field.default === null ? menu(label, THREE_WAYS, hint) : tick(label, hint, field.default);
  if (type === "integer" || type === "number") {
    const step = type === "number" ? "any" : 1;
    return number(label, { min: field.least, max: field.most, step, placeholder: field.default }, hint);
  }
  const isShort = type === "array" || (type === "string" && entry !== "template");
  return isShort && entry !== "labels" ? line(label, hint) : lines(label, ROWS[entry] ?? 1, hint);
}

export function optionsForm({ options, models }, ownFields, values) {
  const inputs = options.flatMap(fieldsOf).map((field) => [field.key, inputFor(field, models)]);
  return new Form({ ...Object.fromEntries(inputs), ...ownFields }, values);
}

// Every option that has no place among `placed`, which are a form's other fields.
export function otherSettings({ fields }, options, placed) {
  const left = (field) => !placed.flat().includes(field.key);
  const element = (field) => fields[field.key];
  const together = (group) =>
    h("fieldset", {}, h("legend", {}, group.label), sideBySide(fieldsOf(group).filter(left).map(element)));
  const single = options
    .filter((option) => !isGroup(option))
    .flatMap(fieldsOf)
    .filter(left);
  const isNumber = ({ type }) => type === "integer" || type === "number";
  const wide = single.filter((field) => !isNumber(field));
  const numbers = h("div", { class: "columns pairs" }, single.filter(isNumber).map(element));
  const groups = options.filter((option) => isGroup(option) && fieldsOf(option).some(left));
  return foldedFields("More settings", numbers, groups.map(together), wide.map(element));
}
