// The form of a retry, filled from its job, and the changes that it makes.

import { sideBySide } from "../base/form.js";
import { hasConfidence } from "../job/standing.js";
import { fieldsOf, isGroup, keysOf, optionsForm, otherSettings } from "../options/fields.js";
import { requestValue } from "../options/requests.js";

const TEMPLATES = ["system", "query", "prompt"];
const SAMPLING = ["params.max_tokens", "params.temperature"];

const isSame = (one, other) => JSON.stringify(one ?? null) === JSON.stringify(other ?? null);
// A text area has only one kind of line end, so a prompt that was left alone must not count as changed.
const asTyped = (value) => String(value ?? "").replace(/\r\n?/g, "\n");

function mayChange(option, job, described) {
  const { settings } = job;
  if (!settings) return described.batch_retry_options.includes(option.name);
  if (option.name === "prompt" && settings.messages) return false;
  if (option.name === "min_confidence") return hasConfidence(job);
  if (option.beside.length > 0 && !option.beside.some((name) => settings[name])) return false;
  return option.retry !== "fixed" && (option.tasks?.includes(settings.task) ?? true);
}

export class RetryForm {
  #options;
  #params;
  // What the job's endpoint calls max_tokens, if it writes any.
  #cap;
  // Whether the job takes the likeliest token when it has no temperature.
  #isGreedy;
  // The job's own values, by field.
  #before;

  constructor(job, described, draft) {
    const caps = described.cap_fields[job.endpoint];
    this.#options = described.options.filter((option) => mayChange(option, job, described));
    this.#params = job.settings?.params ?? {};
    this.#cap = caps.find((name) => this.#params[name] != null) ?? caps.at(-1);
    this.#isGreedy = Boolean(job.settings?.choices || job.settings?.schema) && !(this.#params.n > 1);
    this.#before = this.#valuesOf(job);
    this.form = optionsForm({ ...described, options: this.#options }, {}, draft ?? this.#before);
    const isShown = (key) => !key.startsWith("params.") || (this.#cap && SAMPLING.includes(key));
    this.form.showOnly(keysOf(this.#options).filter(isShown));
    for (const key of job.settings ? [] : SAMPLING) this.form.inputs[key].placeholder = "as each line";
    if (this.#params.temperature === null) this.form.inputs["params.temperature"].placeholder = "the model's own";
  }

  #valuesOf(job) {
    const settings = { ...job.settings, name: job.name, model: job.model, priority: job.priority || "" };
    const values = {};
    for (const option of this.#options.filter(({ retry }) => retry === "inherited")) {
      const value = settings[option.name];
      for (const { key, name } of fieldsOf(option)) values[key] = isGroup(option) ? value?.[name] : value;
    }
    const { [this.#cap]: cap, temperature, ...others } = this.#params;
    const params = Object.keys(others).length ? JSON.stringify(others) : "";
    return { ...values, params, "params.max_tokens": cap, "params.temperature": temperature, "params.n": "" };
  }

  laidOut() {
    const of = (keys) => keys.map((key) => this.form.fields[key]);
    const main = [["name", "model"], TEMPLATES, SAMPLING, "min_confidence"];
    const more = otherSettings(this.form, this.#options, main);
    return [sideBySide(of(["name", "model"])), of(TEMPLATES), sideBySide(of(SAMPLING)), of(["min_confidence"]), more];
  }

  changes() {
    const values = this.form.shownValues();
    const isChanged = ({ key }) => key in values && asTyped(values[key]) !== asTyped(this.#before[key]);
    const changed = this.#options.filter((option) => fieldsOf(option).some(isChanged));
    return Object.fromEntries(changed.map((option) => [option.name, this.#change(option, values)]));
  }

  #change(option, values) {
    const value = requestValue(option, values);
    if (option.name === "params") return this.#changedParams(JSON.parse(value.json));
    if (value !== undefined || option.retry !== "inherited") return value;
    // The field was emptied. If it were left out, the retry would have the job's value.
    if (option.type === "object") throw new Error(`A retry keeps the job's ${option.name}. Change it instead.`);
    return { string: "", boolean: option.default }[option.type] ?? 0;
  }

  // A retry's params are laid over the job's, so one that is gone is sent as null.
  #changedParams({ max_tokens: cap, ...others }) {
    const now = { [this.#cap ?? "max_tokens"]: cap, ...others };
    // An emptied field means the default, as in a new job, but null would ask for the model's own temperature.
    if (this.#isGreedy && this.#params.temperature != null && !("temperature" in now)) now.temperature = 0;
    const names = Object.keys({ ...this.#params, ...now }).filter((name) => !isSame(this.#params[name], now[name]));
    return Object.fromEntries(names.map((name) => [name, now[name] ?? null]));
  }
}
