// Making a job: choose an input, write a prompt, see it rendered, try a sample, launch.

import { action } from "../base/actions.js";
import { h, update } from "../base/dom.js";
import { onEdit } from "../base/form.js";
import { buttonRow } from "../base/parts.js";
import { plural } from "../base/words.js";
import { FormWords } from "../options/form-words.js";
import { create, launch, leaveFor } from "./creating.js";
import { examplesUpload } from "./examples-upload.js";
import { NewJobForm } from "./new-form.js";
import { livePreview } from "./preview.js";
import { sourceChooser } from "./source.js";
import { trialPanel } from "./trial.js";
import { asTrial, replacedInTrial } from "./whole.js";

// `start` has the form's `source` and `values`. With `baseline`, a job's id, a trial is compared with that job.
function editor(signal, described, { start, draft, baseline }) {
  const job = new NewJobForm(described, start.values);
  const { form } = job;
  const words = new FormWords(described);
  const problem = h("div");
  const examples = examplesUpload(signal, form.inputs["examples.input"]);
  let source = start.source;
  // What the service detected in the last file. The user's correction stays until a file is detected otherwise.
  let detected = source ?? {};

  const explained = (work) => (id) => work(id).catch((error) => Promise.reject(words.explain(error, form)));

  function chosenInput() {
    if (!source?.input) throw new Error("Choose an input first, or wait for its upload.");
    if (!form.fields["examples.input"].hidden) examples.checkIsDone();
    return source.input;
  }

  function arrange() {
    job.fit(detected);
    job.arrange();
    form.inputs.name.placeholder = source?.title ?? "";
    const rows = job.triesGold ? `up to ${plural(job.trialRows, "row")} with gold` : plural(job.trialRows, "row");
    update(tryIt, `Try ${rows}${baseline ? ", and compare" : ""}`);
    split.hidden = !detected.kind;
    for (const part of [beside, tryIt]) part.hidden = !job.isTable;
  }

  function edited() {
    arrange();
    draft.save({ source, values: job.values() });
    form.markFaulty();
    trial.draw();
    preview.refresh();
  }

  function insert(name) {
    const { prompt } = form.inputs;
    prompt.setRangeText(`{{ ${name} }}`, prompt.selectionStart, prompt.selectionEnd, "end");
    prompt.focus();
    edited();
  }

  function onChoice(chosen) {
    source = chosen;
    if (chosen) {
      if (chosen.kind !== detected.kind) form.set({ runAs: chosen.kind });
      if (chosen.endpoint !== detected.endpoint) form.set({ endpoint: chosen.endpoint });
      detected = chosen;
    }
    update(problem);
    edited();
  }

  async function runTrial() {
    const request = job.trialRequest(chosenInput());
    if (!baseline) return trial.run(request, source.title);
    const { id } = await create("v1/jobs", asTrial(request, source.title));
    draft.release();
    await leaveFor(signal, `#/jobs/${baseline}/compare/${id}`, { restored: replacedInTrial(request) });
  }

  async function runJob(reuse) {
    if (!job.isTable) return launch(signal, "v1/batches", job.batchRequest(chosenInput()), draft);
    const request = job.tableRequest(chosenInput());
    await launch(signal, "v1/jobs", { ...request, reuse: reuse ?? request.reuse }, draft);
  }

  const preview = livePreview(signal, job, words, () => source?.input, insert);
  const trial = trialPanel(signal, words, {
    requestNow: () => job.tableRequest(chosenInput()),
    launchReusing: explained(runJob),
    // The service can now estimate the whole job's time.
    onEnded: preview.refresh,
  });
  const tryIt = action("", baseline ? "primary" : "", problem, explained(runTrial));
  const buttons = buttonRow(tryIt, action("Launch", baseline ? "" : "primary", problem, explained(runJob)));
  const fields = job.laidOut(preview.columns, examples.element);
  const card = h("div", { class: "card form", oninput: arrange }, fields, buttons, problem);
  const beside = h("div", { "aria-live": "polite" }, trial.element, preview.element);
  const split = h("div", { class: "split" }, card, beside);
  onEdit(card, signal, edited);
  arrange();
  return h("div", {}, sourceChooser(signal, source, onChoice), split);
}

// The form of a draft, with a way to drop the draft. `afresh` gives what the form starts from without one.
export async function showEditor(view, signal, described, { draft, found, afresh, baseline }) {
  let leave = new AbortController();
  const place = h("div");

  function open(start) {
    leave.abort();
    leave = new AbortController();
    place.replaceChildren(editor(AbortSignal.any([signal, leave.signal]), described, { start, draft, baseline }));
  }

  async function startOver() {
    if (!confirm("Drop what you have typed in this form?")) return;
    open(await afresh());
    draft.save(undefined);
  }

  view.querySelector(".title").append(h("button", { class: "quiet", onclick: startOver }, "Start over"));
  view.append(place);
  open(found ?? (await afresh()));
}
