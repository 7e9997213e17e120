// A job's options as the fields of a form, and what was typed in them as a request. The service describes the options.

import { h } from "../base/dom.js";
import { Form, foldedFields, line, lines, menu, named, number, sideBySide, tick } from "../base/form.js";
import { eventually, Verbatim } from "../base/service.js";

const ROWS = { template: 3, labels: 2, schema: 5 };
const HOW_TO_TYPE = {
  labels: ' Put them between commas, as in a, b, "c, d", or one on each line, or give JSON.',
  pairs: " Give a JSON object.",
};
// A field of CSV and the comma after it. A quote is special only at a field's start.
const CSV_FIELD = /\s*(?:"((?:[^"]|"")*)"\s*|([^\s",][^,]*)?)(?:,|$)/gy;
const THREE_WAYS = Object.entries({ "": "Default", true: "Yes", false: "No" });

export async function loadOptions(signal, onRefusal) {
  const asked = ["v1/options", "v1/models"].map((path) => eventually(signal, path, onRefusal));
  const [described, models] = await Promise.all(asked);
  return { ...described, models: models.data.map(({ id }) => id) };
}

// A group has a field for each of its parts. Any other object is typed as JSON.
export const isGroup = (option) => option.type === "object" && !option.entry && option.parts.length > 0;

// Each field's `key` is its path in a request, such as truncate.column. The commonest params have their own fields.
export function fieldsOf(option) {
  const whole = { ...option, key: option.name };
  const parts = option.parts.map((part) => ({ ...part, key: `${option.name}.${part.name}` }));
  if (option.name === "params") return [...parts, whole];
  return isGroup(option) ? parts : [whole];
}

export const keysOf = (options) => options.flatMap(fieldsOf).map(({ key }) => key);

function inputFor(field, models) {
  const { label, type, entry } = field;
  const keys = field.key === "read" ? ` Its keys are ${field.parts.map(({ name }) => name).join(", ")}.` : "";
  const hint = field.help + (HOW_TO_TYPE[entry] ?? "") + keys;
  if (field.key === "model") return menu(label, named(models));
  if (field.values) return menu(label, [["", "Default"], ...named(field.values)], hint);
  if (type === "boolean")
    return field.default === null ? menu(label, THREE_WAYS, hint) : tick(label, hint, field.default);
  if (type === "integer" || type === "number") {
    const step = type === "number" ? "any" : 1;
    return number(label, { min: field.least, max: field.most, step, placeholder: field.default }, hint);
  }
  return type === "string" && entry !== "template" ? line(label, hint) : lines(label, ROWS[entry] ?? 1, hint);
}

export function optionsForm({ options, models }, ownFields, values) {
  const inputs = options.flatMap(fieldsOf).map((field) => [field.key, inputFor(field, models)]);
  return new Form({ ...Object.fromEntries(inputs), ...ownFields }, values);
}

// Every option that has no place among `placed`, which are a form's main fields.
export function otherSettings({ fields }, options, placed) {
  const left = (field) => !placed.flat().includes(field.key);
  const element = (field) => fields[field.key];
  const groups = options.filter(isGroup).map((group) => sideBySide(fieldsOf(group).filter(left).map(element)));
  const single = options
    .filter((option) => !isGroup(option))
    .flatMap(fieldsOf)
    .filter(left);
  const isNumber = ({ type }) => type === "integer" || type === "number";
  const wide = single.filter((field) => !isNumber(field));
  const numbers = h("div", { class: "columns pairs" }, single.filter(isNumber).map(element));
  return foldedFields("More settings", numbers, groups, wide.map(element));
}

function jsonOf(typed, name) {
  try {
    return JSON.parse(typed);
  } catch (error) {
    throw new Error(`${name}: this is not valid JSON. ${error.message}`);
  }
}

function betweenCommas(typed, name) {
  const fields = [...typed.matchAll(CSV_FIELD)];
  if (fields.map(([whole]) => whole).join("") !== typed) {
    throw new Error(`${name}: what opens with a quote must end with one, as in "Home, Garden", Toys.`);
  }
  return fields.map(([, quoted, bare]) => quoted?.replaceAll('""', '"') ?? bare ?? "");
}

// As the command line takes them: between commas, one on each line, or as a JSON list.
function listOf(typed, name) {
  const whole = typed.trim();
  if (/^\[\s*("|(NaN|null)\s*,)/.test(whole)) return jsonOf(whole, name);
  const items = whole.includes("\n") ? whole.split("\n") : betweenCommas(whole, name);
  return items.map((item) => item.trim()).filter(Boolean);
}

const isJsonObject = (typed) => /^\s*\{\s*["}]/.test(typed);

// Choices are a list of labels, or an object of each label's description.
export const choicesOf = (typed, name) => (isJsonObject(typed) ? jsonOf(typed, name) : listOf(typed, name));
export const labelsOf = (choices) => (Array.isArray(choices) ? choices : Object.keys(choices));

// Undefined for a field that is empty, hidden or at its default, which leaves it out of the request.
function typedIn(field, values) {
  const typed = values[field.key];
  if (typeof typed === "boolean") return typed === field.default ? undefined : typed;
  if (field.entry === "template") return typed || undefined;
  if (!typed?.trim()) return undefined;
  if (field.entry === "labels") {
    const choices = choicesOf(typed, field.label);
    return Array.isArray(choices) ? choices : new Verbatim(typed);
  }
  if (field.entry === "columns" && isJsonObject(typed)) return jsonOf(typed, field.label);
  switch (field.type) {
    case "string":
      return typed.trim();
    case "boolean":
      return typed === "true";
    case "array":
      return listOf(typed, field.label);
    case "object":
      if (jsonOf(typed, field.label)?.constructor === Object) return new Verbatim(typed);
      throw new Error(`${field.label}: give a JSON object, in { }.`);
    default:
      return Number(typed);
  }
}

function partsOf(option, values) {
  const parts = fieldsOf(option).filter(({ key }) => key !== option.name);
  const given = parts.map((part) => [part.name, typedIn(part, values)]).filter(([, value]) => value !== undefined);
  return given.length > 0 ? Object.fromEntries(given) : undefined;
}

// What the JSON names comes last, and so wins over a field of its own.
function paramsOf(option, values) {
  const json = typedIn({ ...option, key: "params" }, values)?.json ?? "{}";
  const members = [JSON.stringify(partsOf(option, values) ?? {}), json].map((text) => text.trim().slice(1, -1).trim());
  return new Verbatim(`{${members.filter(Boolean).join()}}`);
}

export function requestValue(option, values) {
  if (option.name === "params") return paramsOf(option, values);
  return isGroup(option) ? partsOf(option, values) : typedIn({ ...option, key: option.name }, values);
}
