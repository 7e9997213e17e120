// Retrying a job, with other settings for the rows that run again.

import { action, showError, showMissing } from "../base/actions.js";
import { h, update } from "../base/dom.js";
import { Draft } from "../base/drafts.js";
import { onEdit } from "../base/form.js";
import { learnNames, namedJobLink } from "../base/names.js";
import { buttonRow, heading } from "../base/parts.js";
import { eventually, poll } from "../base/polling.js";
import { call } from "../base/service.js";
import { count, plural } from "../base/words.js";
import { retriedAs } from "../job/standing.js";
import { loadOptions } from "../options/fields.js";
import { FormWords } from "../options/form-words.js";
import { launch } from "./creating.js";
import { RetryForm } from "./retry-form.js";

function forecast({ rows, rows_to_run: toRun, rows_doubtful: doubtful, rows_exact: exact }) {
  if (!toRun) return "No row would run again.";
  const doubts = doubtful > 0 ? `, ${count(doubtful)} of them for low confidence` : "";
  const rest = toRun < rows ? " The others are kept, and the result has every row." : "";
  return `${exact ? "" : "At most "}${count(toRun)} of ${plural(rows, "row")} will run${doubts}.${rest}`;
}

function showForm(view, signal, job, described) {
  const path = `v1/jobs/${job.id}/retry`;
  const draft = new Draft(path);
  const retry = new RetryForm(job, described, draft.load());
  const words = new FormWords(described);
  const [previewed, problem] = [h("div", { "aria-live": "polite", class: "form" }), h("div")];

  async function preview(isCurrent) {
    try {
      const seen = await call("POST", `${path}/preview`, retry.changes());
      await learnNames(seen.warnings);
      if (isCurrent()) update(previewed, h("p", { class: "standing" }, forecast(seen)), words.warnings(seen.warnings));
    } catch (error) {
      if (error.passing) throw error;
      if (isCurrent()) showError(previewed)(words.explain(error, retry.form));
    }
    return false;
  }

  function edited() {
    draft.save(retry.form.values());
    retry.form.markFaulty();
    update(problem);
    refresh();
  }

  async function run() {
    await launch(signal, path, retry.changes(), draft).catch((error) =>
      Promise.reject(words.explain(error, retry.form)),
    );
  }

  const refresh = poll(signal, preview, showError(previewed));
  const buttons = buttonRow(action("Run again", "primary", problem, run));
  // The preview changes when a field is left. Above the button, it would move the button in the middle of a press.
  const card = h("div", { class: "card form narrow" }, retry.laidOut(), buttons, problem, previewed);
  onEdit(card, signal, edited);
  update(view, heading(["Retry ", namedJobLink(job)]), retriedAs(job));
  view.append(card);
}

export async function showRetry(view, signal, id) {
  const onRefusal = showMissing(view, "job");
  const [job, described] = await Promise.all([
    eventually(signal, `v1/jobs/${id}`, onRefusal),
    loadOptions(signal, onRefusal),
  ]);
  await learnNames(job.retries);
  showForm(view, signal, job, described);
}
