// Lists of labels as people type them, and the fields that describe each label.

import { h, update } from "../base/dom.js";
import { field } from "../base/form.js";
import { membersOf, objectJson, parsed, Verbatim } from "../base/json.js";
import { small } from "../base/parts.js";
import { plural } from "../base/words.js";

const MOST_CHIPS = 30;
const MOST_DESCRIBED = 200;
// A field of CSV and the comma after it. A quote is special only at a field's start.
const CSV_FIELD = /\s*(?:"((?:[^"]|"")*)"\s*|([^\s",][^,]*)?)(?:,|$)/gy;

export function jsonOf(typed, name) {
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
export function listOf(typed, name) {
  const whole = typed.trim();
  if (/^\[\s*("|(NaN|null)\s*,)/.test(whole)) return jsonOf(whole, name);
  const items = whole.includes("\n") ? whole.split("\n") : betweenCommas(whole, name);
  return items.map((item) => item.trim()).filter(Boolean);
}

export const isJsonObject = (typed) => /^\s*\{\s*["}]/.test(typed);
export const labelsOf = (choices) => (Array.isArray(choices) ? choices : Object.keys(choices));

// What `listOf` reads back as these items.
export function listAsTyped(items) {
  const isPlain = (item) => /^[^\s"[{,]([^\n\r,]*[^\s,])?$/.test(item);
  return items.every(isPlain) ? items.join(", ") : JSON.stringify(items);
}

// A job's choices, as the text of their field and the descriptions beside it.
export function choicesAsTyped(choices) {
  if (Array.isArray(parsed(choices))) return { typed: listAsTyped(parsed(choices)), descriptions: [] };
  const descriptions = [...membersOf(choices.json)].map(([label, meaning]) => [label, parsed(meaning) ?? ""]);
  if (descriptions.length > MOST_DESCRIBED) return { typed: choices.json, descriptions: [] };
  return { typed: listAsTyped(descriptions.map(([label]) => label)), descriptions };
}

export function chips(labels) {
  const shown = labels.slice(0, MOST_CHIPS).map((label) => h("span", { class: "badge" }, String(label)));
  return labels.length > 0 && [small(`${plural(labels.length, "label")}:`), shown];
}

function labelsAsRead(typed) {
  try {
    return isJsonObject(typed) ? [...membersOf(typed).keys()] : listOf(typed).map(String);
  } catch {
    return []; // The preview says what is wrong.
  }
}

// Shows the labels as they were read. A description outlives its label's removal, which may be a slip in typing.
export class LabelEditor {
  #descriptions;
  #described = [];
  #chips = h("div", { class: "chips" });
  #fields = h("div", { class: "form" });
  #folded = h("details", { class: "descriptions" }, h("summary", {}, "Describe the labels"), this.#fields);
  warnings = h("div");
  element = [this.#chips, this.warnings, this.#folded];

  constructor(descriptions = []) {
    this.#descriptions = new Map(descriptions);
    this.#folded.open = this.descriptions().length > 0;
  }

  descriptions() {
    return [...this.#descriptions].filter(([, meaning]) => meaning.trim());
  }

  #fieldFor(label) {
    const input = h("textarea", { rows: 1, oninput: () => this.#descriptions.set(label, input.value) });
    input.value = this.#descriptions.get(label) ?? "";
    return field({ label: `Meaning of ${label}` }, input);
  }

  show(typed) {
    const labels = labelsAsRead(typed);
    update(this.#chips, chips(labels));
    // A JSON object has its own descriptions.
    const described = isJsonObject(typed) || labels.length > MOST_DESCRIBED ? [] : [...new Set(labels)];
    if (JSON.stringify(described) !== JSON.stringify(this.#described)) {
      this.#fields.replaceChildren(...described.map((label) => this.#fieldFor(label)));
    }
    this.#described = described;
    this.#folded.hidden = described.length === 0;
  }

  // The request's choices, with any descriptions.
  describe(choices) {
    const meaningOf = (label) => this.#descriptions.get(label)?.trim() ?? "";
    if (this.#folded.hidden || !Array.isArray(choices) || !choices.some(meaningOf)) return choices;
    return new Verbatim(objectJson(choices.map((label) => [label, meaningOf(label)])));
  }
}
