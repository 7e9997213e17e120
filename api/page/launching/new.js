// Making a job: choose an input, write a prompt, see it rendered, try a sample, launch.

import { address, recall, remember } from "../base/address.js";
import { h, update } from "../base/dom.js";
import { named, onEdit } from "../base/form.js";
import { action, heading, showError, small } from "../base/parts.js";
import { plural } from "../base/words.js";
import { choicesOf, labelsOf, loadOptions } from "../options/options.js";
import { launch } from "./creating.js";
import { examplesUpload } from "./examples-upload.js";
import { NewJobForm } from "./new-form.js";
import { livePreview } from "./preview.js";
import { SAMPLE_ROWS, sampler } from "./sample.js";
import { addressed, sourceChooser } from "./source.js";

const MOST_LABELS = 30;

function labelsAsRead(typed) {
  try {
    const labels = labelsOf(choicesOf(typed, "Choices"));
    const shown = labels.slice(0, MOST_LABELS).map((label) => h("span", { class: "badge" }, String(label)));
    return labels.length > 0 && [small(`${plural(labels.length, "label")}:`), shown];
  } catch {
    return null; // The preview says what is wrong.
  }
}

function firstDraft() {
  const { input } = address().params;
  return recall("draft") ?? { source: input ? addressed(input) : null, values: {} };
}

function showForm(view, signal, described) {
  const draft = firstDraft();
  const job = new NewJobForm(described, draft.values);
  const { form } = job;
  const [problem, labels] = [h("div"), h("div", { class: "chips" })];
  const examples = examplesUpload(signal, form.inputs["examples.input"]);
  let source = draft.source;
  // What the service detected in the last file. The user's correction stays until a file is detected otherwise.
  let verdict = source ?? {};

  const isTable = () => form.values().runAs === "table";
  const previewed = () => source && isTable() && job.previewRequest(source.input);

  function chosenInput() {
    if (!source) throw new Error("Choose an input first, or wait for its upload.");
    if (!form.fields["examples.input"].hidden) examples.checkIsDone();
    return source.input;
  }

  function arrange() {
    job.showFields();
    form.offer("endpoint", named(verdict.endpoints ?? []));
    form.inputs.name.placeholder = source?.title ?? "";
    update(labels, !form.fields.choices.hidden && labelsAsRead(form.values().choices));
    editor.hidden = !verdict.kind;
    for (const part of [beside, trySample]) part.hidden = !isTable();
  }

  function edited() {
    arrange();
    remember("draft", { source, values: form.values() });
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
      if (chosen.kind !== verdict.kind) form.set({ runAs: chosen.kind });
      if (chosen.endpoint !== verdict.endpoint) form.set({ endpoint: chosen.endpoint });
      verdict = chosen;
    }
    update(problem);
    sample.clear();
    edited();
  }

  async function runSample() {
    await sample.run({ ...job.tableRequest(chosenInput()), seed: job.seed() }, source.title);
  }

  async function runReusing(reuse) {
    await launch(signal, "v1/jobs", { ...job.tableRequest(chosenInput()), reuse });
  }

  async function runJob() {
    if (isTable()) await launch(signal, "v1/jobs", job.tableRequest(chosenInput()));
    else await launch(signal, "v1/batches", job.batchRequest(chosenInput()));
  }

  const preview = livePreview(signal, previewed, insert);
  const sample = sampler(signal, runReusing);
  const trySample = action(`Try ${SAMPLE_ROWS} rows`, "", problem, runSample);
  const buttons = h("div", { class: "actions" }, trySample, action("Launch", "primary", problem, runJob));
  const fields = job.laidOut(preview.columns, labels, examples.element);
  const card = h("div", { class: "card form", oninput: arrange }, fields, buttons, problem);
  const beside = h("div", { "aria-live": "polite" }, sample.element, preview.element);
  const editor = h("div", { class: "split" }, card, beside);
  onEdit(card, signal, edited);
  arrange();
  view.append(sourceChooser(signal, source, onChoice), editor);
}

export async function showNewJob(view, signal) {
  view.append(heading("New job"));
  showForm(view, signal, await loadOptions(signal, showError(view)));
}
