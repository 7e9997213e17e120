// What a table job would do: its columns, its first prompts, and an estimate.

import { h, update } from "../base/dom.js";
import { showError, small, warnings } from "../base/parts.js";
import { call, poll } from "../base/service.js";
import { count, detected, duration, plural } from "../base/words.js";
import { shownPrompts } from "./shown-prompts.js";

const MOST_COLUMNS = 200;

function estimate({ rows, rows_exact: exact, input_tokens: read, max_output_tokens: most }) {
  const start = `${exact ? "" : "About "}${plural(rows, "row")}: about ${count(read)} tokens read`;
  if (most === null) return `${start}, with no cap on those written.`;
  return most ? `${start} and at most ${count(most)} written.` : `${start}.`;
}

function timeOf({ seconds, time_note: timeNote, tokens_note: tokensNote }) {
  return [seconds !== null && `About ${duration(seconds)}.`, timeNote, tokensNote].filter(Boolean).join(" ");
}

function prompts(seen, request) {
  const endsInAnswer = ({ messages }) => !messages || messages.at(-1)?.role === "assistant";
  const isOpened = Boolean(request.choices) && request.instruct !== false && seen.prompts.every(endsInAnswer);
  const summary = h("p", {}, `${estimate(seen.estimate)} ${timeOf(seen.estimate)}`);
  const switched = seen.think ? "on" : "off";
  const thinking = seen.think !== null && small(`If the model can think, its thinking is switched ${switched}.`);
  const agreement = seen.agreement && h("p", {}, seen.agreement.message);
  return [summary, agreement, thinking, warnings(seen.warnings), shownPrompts(seen.prompts, isOpened)];
}

// `requestNow` gives the job as it stands, or nothing. `insert` is called with a column that is pressed.
export function livePreview(signal, requestNow, insert) {
  const [found, shown, columns] = [h("div"), h("div"), h("div", { class: "chips" })];
  const ask = (request) => call("POST", "v1/jobs/preview", request);

  function showColumns(seen) {
    const chip = (name) => h("button", { title: "Add to the prompt", onclick: () => insert(name) }, name);
    const names = Object.keys(seen?.columns ?? {}).slice(0, MOST_COLUMNS);
    update(found, seen && small(`Read as: ${detected(seen.detected)}`));
    update(columns, names.length > 0 && [small("Add a column:"), names.map(chip)]);
  }

  async function showPrompts(request, isCurrent) {
    const seen = await ask(request);
    if (!isCurrent()) return;
    const hasPrompt = request.prompt || request.messages || request.audio;
    showColumns(seen);
    update(
      shown,
      hasPrompt ? prompts(seen, request) : h("p", { class: "muted" }, "Write a prompt to see its first rows."),
    );
  }

  // When the prompt is refused, the user most needs to see the file's columns, so those are asked for alone.
  async function showOnlyColumns({ input, model, read }, isCurrent) {
    const seen = await ask({ input, model, read }).catch(() => null);
    if (isCurrent()) showColumns(seen);
  }

  async function load(isCurrent) {
    let request;
    try {
      request = requestNow();
      if (request) await showPrompts(request, isCurrent);
      else for (const part of [found, shown, columns]) update(part);
    } catch (error) {
      if (error.passing) throw error;
      if (isCurrent()) showError(shown)(error);
      if (isCurrent() && request) await showOnlyColumns(request, isCurrent);
    }
    return false;
  }

  const refresh = poll(signal, load, showError(shown));
  return { element: h("div", {}, h("h2", {}, "Preview"), found, shown), columns, refresh };
}
