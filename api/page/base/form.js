// Labelled inputs, and their values by name.

import { h, update } from "./dom.js";

const TYPING_PAUSE_MS = 400;
let made = 0;

// Each of these functions describes one kind of field.
export const line = (label, hint, type = "text") => ({ label, hint, tag: "input", attributes: { type } });
export const lines = (label, rows, hint) => ({ label, hint, tag: "textarea", attributes: { rows } });
export const number = (label, limits, hint) => ({
  label,
  hint,
  tag: "input",
  attributes: { type: "number", ...limits },
});
export const tick = (label, hint, checked = false) => ({
  ...line(label, hint),
  attributes: { type: "checkbox", checked },
});
export const menu = (label, options = [], hint = "") => ({ label, hint, options, tag: "select" });

export const sideBySide = (...fields) => h("div", { class: "columns" }, fields);
export const named = (names) => names.map((name) => [name, name]);

const typed = (input) => (input.type === "checkbox" ? input.checked : input.value);

export function field({ label, hint }, input) {
  input.id = `field-${++made}`;
  // Autocomplete would offer one user's text to the next user.
  input.autocomplete ||= "off";
  const note = hint && h("small", { id: `${input.id}-hint` }, hint);
  if (note) input.setAttribute("aria-describedby", note.id);
  const kind = input.type === "checkbox" ? "field check" : "field";
  return h("div", { class: kind }, h("label", { for: input.id }, label), input, note);
}

export class Form {
  inputs = {};
  fields = {};
  #described;
  #options = {};

  constructor(described, values = {}) {
    this.#described = described;
    for (const [name, { tag, attributes, options }] of Object.entries(described)) {
      this.inputs[name] = h(tag, { spellcheck: "false", ...attributes });
      this.fields[name] = field(described[name], this.inputs[name]);
      if (options) this.offer(name, options);
    }
    this.set(values);
  }

  // What is chosen stays on offer, so that a menu never changes it silently.
  offer(name, options, chosen = this.inputs[name].value) {
    this.#options[name] = options;
    const isMissing = chosen && !options.some(([value]) => value === chosen);
    const all = isMissing ? [...options, [chosen, chosen]] : options;
    const elements = all.map(([value, label]) => h("option", { value }, label));
    update(this.inputs[name], elements);
    this.inputs[name].value = chosen || (options[0]?.[0] ?? "");
  }

  set(values) {
    for (const [name, input] of Object.entries(this.inputs)) {
      if (!(name in values)) continue;
      const value = values[name] ?? "";
      if (input.type === "checkbox") input.checked = value;
      else if (name in this.#options) this.offer(name, this.#options[name], value);
      else input.value = value;
    }
  }

  // Every field's value as it was typed, hidden fields included.
  values() {
    return Object.fromEntries(Object.entries(this.inputs).map(([name, input]) => [name, typed(input)]));
  }

  // Only what is on show goes into a request.
  shownValues() {
    const shown = Object.entries(this.values()).filter(([name]) => !this.fields[name].hidden);
    // A browser reports a number field with other text in it as empty, which would hide the mistake.
    const [faulty] = shown.find(([name]) => this.inputs[name].validity.badInput) ?? [];
    if (faulty) throw new Error(`${this.#described[faulty].label} is not a number.`);
    return Object.fromEntries(shown);
  }

  // Marks one field, or none, and brings it out of a folded section. A group is marked at its first field.
  markFaulty(key) {
    const names = Object.keys(this.inputs).filter((name) => !this.fields[name].hidden);
    const faulty = names.includes(key) ? key : names.find((name) => name.startsWith(`${key}.`));
    for (const [name, input] of Object.entries(this.inputs)) input.ariaInvalid = name === faulty ? "true" : null;
    this.fields[faulty]?.closest("details")?.setAttribute("open", "");
  }

  showOnly(names) {
    for (const [name, element] of Object.entries(this.fields)) element.hidden = !names.includes(name);
  }
}

// The section is open from the start if any of its fields is set, so that no setting is out of sight.
export function foldedFields(title, ...fields) {
  const details = h("details", { class: "settings" }, h("summary", {}, title), h("div", { class: "form" }, fields));
  const isSet = (input) => (input.type === "checkbox" ? input.checked !== input.defaultChecked : input.value);
  details.open = [...details.querySelectorAll("input, textarea, select")].some(isSet);
  return details;
}

// Calls `work` when typing pauses, and at once when a changed field is left or the session ends.
export function onEdit(element, signal, work) {
  let timer;
  function now() {
    if (timer && !signal.aborted) work();
    clearTimeout(timer);
    timer = null;
  }
  element.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(now, TYPING_PAUSE_MS);
  });
  element.addEventListener("change", now);
  addEventListener("sessionchange", now, { signal });
}
