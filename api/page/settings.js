// The fields that a new job and a retry share, and reading what was typed in them.

import { line, lines, menu, named, number, sideBySide } from "./form.js";

export const FORMATS = ["JSONL", "CSV", "Parquet", "xlsx"];
const FORMAT_OPTIONS = [["", "The usual"], ...FORMATS.map((name) => [name.toLowerCase(), name])];

export const settingsFor = (models) => ({
  name: line("Name", "To find the job by."),
  model: menu("Model", named(models.map(({ id }) => id))),
  system: lines("System prompt", 2, "Optional. Text that every row shares is computed once if it comes first."),
  query: lines("Query", 2, "The prompt is the document that is scored. Both may use {{ column }}."),
  prompt: lines("Prompt", 4),
  maxTokens: number("Max tokens", { min: 1 }),
  temperature: number("Temperature", { min: 0, max: 2, step: 0.1, placeholder: "default" }),
  params: lines("Other sampling settings", 1, 'As JSON. For example: {"top_p": 0.9, "seed": 1}'),
  cutColumn: line("Cut the column"),
  cutTokens: number("Cut at tokens", { min: 1 }),
  cutCharacters: number("Cut at characters", { min: 1 }),
  reuse: line("Reuse", "An ended job's id. A request that it answered is not run."),
  budget: number("Token budget", { min: 1 }, "Ends the job at so many, read and written."),
  window: line("Time limit", "Ends the job after so long, such as 90m."),
  priority: number("Priority", { placeholder: "0" }, "Higher runs first among your jobs."),
  format: menu("Result format", FORMAT_OPTIONS),
  uri: line("Write results to", "Optional. A new s3://bucket/prefix/."),
});

export const cutFields = (fields) => sideBySide(fields.cutColumn, fields.cutTokens, fields.cutCharacters);

export const limitFields = (fields) => [
  fields.reuse,
  sideBySide(fields.budget, fields.window, fields.priority),
  sideBySide(fields.format, fields.uri),
];

// Each of these gives undefined for a field that is empty or hidden, and so leaves it out of the JSON.
export const textOf = (typed) => typed?.trim() || undefined;
export const numberOf = (typed) => (typed ? Number(typed) : undefined);
export const ifAny = (object) => (Object.values(object).some((value) => value !== undefined) ? object : undefined);

function jsonOf(typed, name) {
  try {
    return textOf(typed) && JSON.parse(typed);
  } catch (error) {
    throw new Error(`${name}: this is not valid JSON. ${error.message}`);
  }
}

export function objectOf(typed, name) {
  const value = jsonOf(typed, name);
  if (value !== undefined && value?.constructor !== Object) throw new Error(`${name}: give a JSON object, in { }.`);
  return value;
}

// As the command line takes them: between commas, one on each line, or as a JSON list.
export function listOf(typed, name) {
  const whole = textOf(typed);
  if (!whole || /^\[\s*"/.test(whole)) return jsonOf(whole, name);
  const items = whole.split(whole.includes("\n") ? "\n" : ",");
  return items.map((item) => item.trim()).filter(Boolean);
}

export function sharedRequest(values) {
  const lengths = { max_tokens: numberOf(values.cutTokens), max_chars: numberOf(values.cutCharacters) };
  return {
    name: textOf(values.name),
    model: values.model,
    truncate: ifAny({ column: textOf(values.cutColumn), ...lengths }),
    reuse: textOf(values.reuse),
    max_total_tokens: numberOf(values.budget),
    completion_window: textOf(values.window),
    priority: numberOf(values.priority),
    output: ifAny({ format: textOf(values.format), uri: textOf(values.uri) }),
  };
}

export function typedParams(values, capName = "max_tokens") {
  const typed = { [capName]: values.maxTokens, temperature: values.temperature, n: values.samples };
  const numbers = Object.entries(typed).filter(([, value]) => value);
  return Object.fromEntries(numbers.map(([name, value]) => [name, Number(value)]));
}

export const otherParams = (values) => objectOf(values.params, "Other sampling settings");
