// The service's messages in the form's words. The service names options as its api and its command line do.

import { withNames } from "../base/names.js";
import { notice } from "../base/parts.js";
import { fieldsOf } from "./fields.js";

// Advice in the syntax of a flag or of JSON, and what takes its place.
const PHRASES = [
  [/, (?:or|such as) (?:add )?--?[a-z][^.]*| \(--[a-z][^)]*\)/g, ""],
  [/\badd (\w+): \{"(\w+)": (".*?")\}/g, "set $1.$2 to $3"],
  [/\binstruct: false\b/g, "unticking instruct"],
  [/\b(truncate\b[^.]* )max_tokens/g, "$1a size in tokens"],
];
const ABOUT_A_PARAM = /^(Invalid|Missing required parameter:) '([\w.]+)'(: )?/;
// A name, or else words between quotes or braces, which stay as they are since they may be the user's own.
const PIECE = /(?<!\w)'[^']*'(?!\w)|"[^"]*"|“[^”]*”|\{\{.*?\}\}|`?(?<![\w/.-])([a-z_]+(?:\.[a-z_]+)*)(?![\w/-])`?/g;
// These are no plain English, wherever they stand.
const JARGON = ["instruct", "calibrate", "params", "n"];
// Any other single word is an option after one of these verbs, or where an error is about it and it has no article.
const VERB = /\b(?:set|add|give) $/i;
const ARTICLE = /(?:\b(?:the|an?|its|no|own)|'s) $/i;

export class FormWords {
  #labels = new Map();

  constructor({ options }) {
    const fields = options.flatMap(fieldsOf);
    // A message may call read.sheet just `sheet`, and params.max_tokens just max_tokens.
    for (const { key, name, label } of fields) if (/^(read|params)\./.test(key)) this.#labels.set(name, label);
    for (const { name, label } of options) this.#labels.set(name, label);
    for (const { key, label } of fields) this.#labels.set(key, label);
  }

  // The nearest key that has a label: that of choices.3 is choices.
  keyOf(param) {
    const steps = param?.split(".") ?? [];
    while (steps.length > 0 && !this.#labels.has(steps.join("."))) steps.pop();
    return steps.join(".");
  }

  // `key` is what the message is about, and `before` the words ahead of the name.
  #isOption(name, key, before) {
    if (/[_.]/.test(name) || JARGON.includes(name) || VERB.test(before)) return true;
    return name === key.split(".")[0] && !ARTICLE.test(before);
  }

  #labelled(message, key) {
    return message.replace(PIECE, (piece, name, at) => {
      const label = this.#labels.get(name);
      if (!label) return name?.startsWith("params.") ? `'${name.slice(7)}' in “${this.#labels.get("params")}”` : piece;
      const isOption = piece.startsWith("`") || this.#isOption(name, key, message.slice(0, at).slice(-6));
      return isOption ? `“${label}”` : piece;
    });
  }

  of(message, param) {
    const key = this.keyOf(param);
    const about = (whole, fault, path) => {
      if (!key) return whole;
      const subject = key === "params" ? path : `“${this.#labels.get(key)}”`;
      return fault === "Invalid" ? `${subject}: ` : `${subject} must be filled in`;
    };
    const plain = PHRASES.reduce((text, [phrase, instead]) => text.replace(phrase, instead), message);
    return this.#labelled(plain.replace(ABOUT_A_PARAM, about), key);
  }

  warnings(texts) {
    return texts.map((warning) => notice("warn", withNames(this.of(warning))));
  }

  // Rewords a refusal, and marks the field of `form` that it is about.
  explain(error, form) {
    form.markFaulty(this.keyOf(error.param));
    error.message = this.of(error.message, error.param);
    return error;
  }
}
