// Retrying a job, with other settings for the rows that run again.

import { recall, remember } from "../base/address.js";
import { h, update } from "../base/dom.js";
import { onEdit } from "../base/form.js";
import { action, heading, jobLink, showError, showMissing, warnings } from "../base/parts.js";
import { call, eventually, poll } from "../base/service.js";
import { count, plural } from "../base/words.js";
import { retriedAs } from "../job/standing.js";
import { loadOptions } from "../options/options.js";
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
  const retry = new RetryForm(job, described, recall("draft"));
  const [previewed, problem] = [h("div", { "aria-live": "polite", class: "form" }), h("div")];

  async function preview(isCurrent) {
    try {
      const seen = await call("POST", `${path}/preview`, retry.changes());
      if (isCurrent()) update(previewed, h("p", { class: "standing" }, forecast(seen)), warnings(seen.warnings));
    } catch (error) {
      if (error.passing) throw error;
      if (isCurrent()) showError(previewed)(error);
    }
    return false;
  }

  function edited() {
    remember("draft", retry.form.values());
    update(problem);
    refresh();
  }

  const refresh = poll(signal, preview, showError(previewed));
  const run = action("Run again", "primary", problem, async () => launch(signal, path, retry.changes()));
  const buttons = h("div", { class: "actions" }, run);
  // The preview changes when a field is left. Above the button, it would move the button in the middle of a press.
  const card = h("div", { class: "card form narrow" }, retry.laidOut(), buttons, problem, previewed);
  onEdit(card, signal, edited);
  update(view, heading(["Retry ", jobLink(job.id, job.name || job.id)]), retriedAs(job));
  view.append(card);
}

export async function showRetry(view, signal, id) {
  const onRefusal = showMissing(view, "job");
  const asked = [eventually(signal, `v1/jobs/${id}`, onRefusal), loadOptions(signal, onRefusal)];
  showForm(view, signal, ...(await Promise.all(asked)));
}
