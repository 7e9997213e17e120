// The service's messages in the form's words. The service names options as its api and its command line do.

import { withNames } from "../base/names.js";
import { notice } from "../base/parts.js";
import { fieldsOf } from "./fields.js";

// These are no plain English, wherever they stand. Other single words are options only where an error is about them.
const JARGON = ["instruct", "calibrate", "params", "n"];
const FLAG_ADVICE = /, (?:or|such as) (?:add )?--?[a-z][^.]*/g;
const ABOUT_A_PARAM = /^(Invalid|Missing required parameter:) '([\w.]+)'(: )?/;
// Users' own words are between quotes or braces, and stay as they are.
const PIECE = /(?<!\w)'[^']*'(?!\w)|"[^"]*"|\{\{.*?\}\}|`?(?<![\w/.-])([a-z_]+(?:\.[a-z_]+)*)(?![\w/-])`?/g;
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

  of(message, param) {
    const key = this.keyOf(param);
    const named = (piece, name, at, whole) => {
      if (/^params\./.test(name) && !this.#labels.has(name))
        return `${name.slice(7)} in “${this.#labels.get("params")}”`;
      const isSubject = name === key && !ARTICLE.test(whole.slice(Math.max(at - 5, 0), at));
      const isOption = /[_.`]/.test(piece) || JARGON.includes(name) || isSubject;
      return isOption && this.#labels.has(name) ? `“${this.#labels.get(name)}”` : piece;
    };
    const about = (whole, fault, name) => {
      if (!key) return whole;
      // A setting that is typed as JSON has no label of its own.
      const subject = `“${this.#labels.get(key)}”${name === key ? "" : ` at '${name.slice(key.length + 1)}'`}`;
      return fault === "Invalid" ? `${subject}: ` : `${subject} must be filled in`;
    };
    return message.replace(FLAG_ADVICE, "").replace(ABOUT_A_PARAM, about).replace(PIECE, named);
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
