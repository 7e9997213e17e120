// What a table job would do: its columns, its first prompts, and an estimate.

import { showError } from "../base/actions.js";
import { h, update } from "../base/dom.js";
import { notice, small } from "../base/parts.js";
import { poll } from "../base/polling.js";
import { call } from "../base/service.js";
import { count, detected, duration, plural } from "../base/words.js";
import { shownPrompts } from "./shown-prompts.js";

const MOST_COLUMNS = 200;

const isAboutLabels = (warning) => warning.startsWith("Check the labels.");

function estimate({ rows, rows_exact: exact, input_tokens: read, max_output_tokens: most }) {
  const start = `${exact ? "" : "About "}${plural(rows, "row")}: about ${count(read)} tokens read`;
  if (most === null) return `${start}, with no cap on those written.`;
  return most ? `${start} and at most ${count(most)} written.` : `${start}.`;
}

function timeOf({ seconds, time_note: timeNote, tokens_note: tokensNote }) {
  return [seconds !== null && `About ${duration(seconds)}.`, timeNote, tokensNote].filter(Boolean).join(" ");
}

function prompts(seen, words) {
  const summary = h("p", {}, `${estimate(seen.estimate)} ${words.of(timeOf(seen.estimate))}`);
  const switched = seen.think ? "on" : "off";
  const thinking = seen.think !== null && small(`If the model can think, its thinking is switched ${switched}.`);
  const agreement = seen.agreement && h("p", {}, seen.agreement.message);
  const warnings = words.warnings(seen.warnings.filter((warning) => !isAboutLabels(warning)));
  return [summary, agreement, thinking, warnings, shownPrompts(seen.prompts)];
}

// `job` is the form. `inputNow` gives its input, or nothing. `insert` is called with a column that is pressed.
export function livePreview(signal, job, words, inputNow, insert) {
  const [found, shown, columns] = [h("div"), h("div"), h("div", { class: "chips" })];
  const ask = (request) => call("POST", "v1/jobs/preview", request);

  function showColumns(seen) {
    const chip = (name) => h("button", { title: "Add to the prompt", onclick: () => insert(name) }, name);
    const names = Object.keys(seen?.columns ?? {}).slice(0, MOST_COLUMNS);
    job.offerColumns(names);
    const reading = seen && detected(seen.detected);
    update(found, reading && small(`Read as: ${reading}`));
    update(columns, names.length > 0 && [small("Add a column:"), names.map(chip)]);
  }

  function showSlips(warnings) {
    const slips = warnings.filter(isAboutLabels).map((warning) => notice("warn", warning));
    update(job.labels.warnings, slips);
  }

  async function showPrompts(request, isCurrent) {
    const seen = await ask(request);
    if (!isCurrent()) return;
    const hasPrompt = request.prompt || request.messages || request.audio;
    showColumns(seen);
    showSlips(seen.warnings);
    update(
      shown,
      hasPrompt ? prompts(seen, words) : h("p", { class: "muted" }, "Write a prompt to see its first rows."),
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
      request = inputNow() && job.isTable && job.previewRequest(inputNow());
      if (request) await showPrompts(request, isCurrent);
      else for (const part of [found, shown, columns, job.labels.warnings]) update(part);
    } catch (error) {
      if (error.passing) throw error;
      if (!isCurrent()) return false;
      showSlips([]);
      showError(shown)(words.explain(error, job.form));
      if (request) await showOnlyColumns(request, isCurrent);
    }
    return false;
  }

  const refresh = poll(signal, load, showError(shown));
  return { element: h("div", { class: "preview" }, h("h2", {}, "Preview"), found, shown), columns, refresh };
}
