// The settings in which two jobs differ.

import { h } from "../base/dom.js";
import { small, table } from "../base/parts.js";
import { shownValue } from "../job/settings.js";
import { fieldsSetBy } from "../options/requests.js";

// These change no row's answer.
const ASIDE = /^(name|input|priority|reuse|sample|seed|limit|gold_only|output\..*)$/;

export function changedSettings(requests, { options }) {
  const [a, b] = requests.map((request) => new Map(fieldsSetBy(request, options).map((field) => [field.key, field])));
  const differs = (key) => !ASIDE.test(key) && a.get(key)?.typed !== b.get(key)?.typed;
  const keys = [...new Set([...a.keys(), ...b.keys()])].filter(differs);
  const cell = (field) => (field ? shownValue(field) : small("Not set"));
  const rows = keys.map((key) => [(a.get(key) ?? b.get(key)).label, cell(a.get(key)), cell(b.get(key))]);
  const same = h("p", { class: "muted" }, "Nothing. The jobs have the same prompt and settings.");
  return [h("h2", {}, "What changed"), rows.length > 0 ? table("changed", ["Setting", "A", "B"], rows) : same];
}
