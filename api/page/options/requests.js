// What was typed in a job's fields as a request, and a job's request as what to type.

import { asJson, membersOf, objectJson, parsed, Verbatim } from "../base/json.js";
import { getText } from "../base/service.js";
import { fieldsOf, isGroup } from "./fields.js";
import { isJsonObject, jsonOf, listAsTyped, listOf } from "./labels.js";

const TAB = "\\t";

function objectIn(typed, label) {
  if (jsonOf(typed, label)?.constructor === Object) return new Verbatim(typed);
  throw new Error(`${label}: give a JSON object, in { }.`);
}

// A seed may be too long for a number.
const numberIn = (typed) => (/^[1-9]\d{15,}$/.test(typed) ? new Verbatim(typed) : Number(typed));

// Undefined for a field that is empty, hidden or at its default, which leaves it out of the request.
function typedIn(field, values) {
  const typed = values[field.key];
  if (typeof typed === "boolean") return typed === field.default ? undefined : typed;
  if (field.key === "read.separator" && typed) return typed === TAB ? "\t" : typed;
  if (field.entry === "template") return typed || undefined;
  if (!typed?.trim()) return undefined;
  if (["labels", "columns"].includes(field.entry) && isJsonObject(typed)) return objectIn(typed, field.label);
  switch (field.type) {
    case "string":
      return typed.trim();
    case "boolean":
      return typed === "true";
    case "array":
      return field.entry ? listOf(typed, field.label) : listOf(typed, field.label).map(Number);
    case "object":
      return objectIn(typed, field.label);
    default:
      return numberIn(typed);
  }
}

function partsOf(option, values) {
  const parts = fieldsOf(option).filter(({ key }) => key !== option.name);
  const given = parts.map((part) => [part.name, typedIn(part, values)]).filter(([, value]) => value !== undefined);
  return given.length > 0 ? Object.fromEntries(given) : undefined;
}

// What the JSON names wins over a field of its own.
function paramsOf(option, values) {
  const others = membersOf(typedIn({ ...option, key: "params" }, values)?.json);
  return new Verbatim(asJson({ ...partsOf(option, values), ...Object.fromEntries(others) }));
}

export function requestValue(option, values) {
  if (option.name === "params") return paramsOf(option, values);
  return isGroup(option) ? partsOf(option, values) : typedIn({ ...option, key: option.name }, values);
}

// The request that would make a table job again. Each of its values is a Verbatim.
export const requestOf = async (id) => Object.fromEntries(membersOf(await getText(`v1/jobs/${id}/request`)));

function asTyped(field, given) {
  const value = parsed(given);
  if (field.type === "boolean" && field.default !== null) return value;
  if (typeof value === "string") return field.key === "read.separator" && value === "\t" ? TAB : value;
  return Array.isArray(value) ? listAsTyped(value.map(String)) : given.json;
}

// Each field that the request sets, with its value as it would be typed.
export function fieldsSetBy(request, options) {
  return options.flatMap((option) => {
    const members = option.parts.length > 0 ? membersOf(request[option.name]?.json) : null;
    // No field can hold a null, so params that are null stay in the JSON.
    const hasField = ([name, { json }]) => json !== "null" && option.parts.some((part) => part.name === name);

    function givenTo(field) {
      if (!members) return request[option.name];
      const entries = [...members];
      if (field.key !== option.name) return new Map(entries.filter(hasField)).get(field.name);
      const others = entries.filter((entry) => !hasField(entry));
      return others.length > 0 ? new Verbatim(objectJson(others)) : undefined;
    }
    const set = fieldsOf(option).filter(givenTo);
    return set.map((field) => ({ ...field, typed: asTyped(field, givenTo(field)) }));
  });
}
