// Retrying a job, with other settings for the rows that run again.

import { recall, remember } from "./address.js";
import { launch } from "./creating.js";
import { h, update } from "./dom.js";
import { onEdit } from "./form.js";
import { action, heading, jobLink, showError, showMissing, warnings } from "./parts.js";
import { changesOf, laidOut, retryForm } from "./retry-form.js";
import { call, eventually, poll } from "./service.js";
import { retriedAs } from "./standing.js";
import { count, plural } from "./words.js";

function forecast({ rows, rows_to_run: toRun, rows_doubtful: doubtful, rows_exact: exact }) {
  if (!toRun) return "No row would run again.";
  const doubts = doubtful > 0 ? `, ${count(doubtful)} of them for low confidence` : "";
  const rest = toRun < rows ? " The others are kept, and the result has every row." : "";
  return `${exact ? "" : "At most "}${count(toRun)} of ${plural(rows, "row")} will run${doubts}.${rest}`;
}

function showForm(view, signal, job, models) {
  const path = `v1/jobs/${job.id}/retry`;
  const form = retryForm(job, models, recall("draft"));
  const [previewed, problem] = [h("div", { "aria-live": "polite", class: "form" }), h("div")];
  const changes = () => changesOf(job, form.shownValues());

  async function preview(isCurrent) {
    try {
      const seen = await call("POST", `${path}/preview`, changes());
      if (isCurrent()) update(previewed, h("p", { class: "standing" }, forecast(seen)), warnings(seen.warnings));
    } catch (error) {
      if (error.passing) throw error;
      if (isCurrent()) showError(previewed)(error);
    }
    return false;
  }

  function edited() {
    remember("draft", form.values());
    update(problem);
    refresh();
  }

  const refresh = poll(signal, preview, showError(previewed));
  const run = action("Run again", "primary", problem, async () => launch(signal, path, changes()));
  const buttons = h("div", { class: "actions" }, run);
  // What changes as a field is left goes beneath the button, which would otherwise move under the press.
  const card = h("div", { class: "card form narrow" }, laidOut(form), buttons, problem, previewed);
  onEdit(card, signal, edited);
  update(view, heading(["Retry ", jobLink(job.id, job.name || job.id)]), retriedAs(job));
  view.append(card);
}

export async function showRetry(view, signal, id) {
  const asked = [`v1/jobs/${id}`, "v1/models"].map((path) => eventually(signal, path, showMissing(view, "job")));
  const [job, models] = await Promise.all(asked);
  showForm(view, signal, job, models.data);
}
