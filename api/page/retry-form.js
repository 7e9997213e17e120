// The fields of a retry, filled from its job, and the changes that they make.

import { Form, moreSettings, number, sideBySide } from "./form.js";
import { cutFields, limitFields, numberOf, otherParams, settingsFor, sharedRequest, typedParams } from "./settings.js";
import { hasConfidence } from "./standing.js";

// What an endpoint that writes tokens may call its cap. The first that is set wins, and the last is the usual one.
const CAPS = {
  "/v1/chat/completions": ["max_completion_tokens", "max_tokens"],
  "/v1/completions": ["max_tokens"],
  "/v1/messages": ["max_tokens"],
  "/v1/responses": ["max_output_tokens"],
  "/v1/audio/transcriptions": ["max_completion_tokens"],
};
const TEMPLATES = ["system", "query", "prompt"];
const FOR_A_TABLE = ["cutColumn", "cutTokens", "cutCharacters", "reuse", "budget", "window", "format", "uri"];
const MIN_CONFIDENCE = number(
  "Min confidence",
  { min: 0, max: 1, step: "any" },
  "Optional. Rows below it run again too, usually on a larger model.",
);

function capName(job) {
  const names = CAPS[job.endpoint] ?? [];
  return names.find((name) => job.settings?.params[name] != null) ?? names.at(-1);
}

function valuesOf(job) {
  const { params = {}, truncate, system, query, prompt } = job.settings ?? {};
  const cap = capName(job);
  const { [cap]: maxTokens, temperature, ...others } = params;
  const cut = { cutColumn: truncate?.column, cutTokens: truncate?.max_tokens, cutCharacters: truncate?.max_chars };
  const json = Object.keys(others).length ? JSON.stringify(others) : "";
  const own = { name: job.name, model: job.model, priority: job.priority || "" };
  const budget = job.settings?.max_total_tokens;
  return { ...own, ...cut, budget, system, query, prompt, maxTokens, temperature, params: json };
}

function fieldsOf(job) {
  const { settings } = job;
  const names = ["name", "model", "params", "priority"];
  if (capName(job)) names.push("maxTokens", "temperature");
  if (!settings) return names;
  if (!settings.messages) names.push("prompt");
  if (settings.task === "generate") names.push("system");
  if (settings.query) names.push("query");
  if (hasConfidence(job)) names.push("minConfidence");
  return [...names, ...FOR_A_TABLE];
}

export function retryForm(job, models, draft) {
  const form = new Form({ ...settingsFor(models), minConfidence: MIN_CONFIDENCE }, draft ?? valuesOf(job));
  form.showOnly(fieldsOf(job));
  for (const name of job.settings ? [] : ["maxTokens", "temperature"]) form.inputs[name].placeholder = "as each line";
  return form;
}

export const laidOut = ({ fields }) => [
  sideBySide(fields.name, fields.model),
  TEMPLATES.map((name) => fields[name]),
  sideBySide(fields.maxTokens, fields.temperature),
  fields.minConfidence,
  moreSettings(fields.params, cutFields(fields), limitFields(fields)),
];

const isSame = (one, other) => JSON.stringify(one ?? null) === JSON.stringify(other ?? null);

// A retry's params are laid over the job's, so one that is gone is sent as null.
function changedParams(job, values) {
  const before = job.settings?.params ?? {};
  const now = { ...typedParams(values, capName(job)), ...otherParams(values) };
  const names = Object.keys({ ...before, ...now }).filter((name) => !isSame(before[name], now[name]));
  return Object.fromEntries(names.map((name) => [name, now[name] ?? null]));
}

// A text area has only one kind of line end, so an unchanged prompt is not sent back through it.
function changedTemplates(job, values) {
  const before = (name) => (job.settings[name] ?? "").replace(/\r\n?/g, "\n");
  const names = TEMPLATES.filter((name) => name in values && values[name] !== before(name));
  return Object.fromEntries(names.map((name) => [name, values[name]]));
}

export function changesOf(job, values) {
  const shared = sharedRequest(values);
  if (job.settings?.truncate && !shared.truncate) throw new Error("A retry keeps the job's cut. Raise it instead.");
  return {
    ...shared,
    ...changedTemplates(job, values),
    params: changedParams(job, values),
    priority: shared.priority ?? 0,
    // Left out, it would be the job's.
    max_total_tokens: job.settings ? (shared.max_total_tokens ?? 0) : undefined,
    min_confidence: numberOf(values.minConfidence),
  };
}
