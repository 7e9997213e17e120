// A trial of a new job on a few random rows, beside its form.

import { action, showError } from "../base/actions.js";
import { recall, remember } from "../base/address.js";
import { h, update } from "../base/dom.js";
import { asJson } from "../base/json.js";
import { jobLink } from "../base/names.js";
import { buttonLink, buttonRow, notice } from "../base/parts.js";
import { poll } from "../base/polling.js";
import { get } from "../base/service.js";
import { count, plural } from "../base/words.js";
import { rowsTable } from "../job/rows.js";
import { countsOf } from "../job/standing.js";
import { accuracyLine } from "../judging/accuracy.js";
import { create } from "./creating.js";
import { asTrial } from "./whole.js";

const SHOWN_ROWS = 10;
// These options change no row's answer.
const ASIDE = ["name", "priority", "output", "sample", "seed", "gold_only", "reuse"];

const essenceOf = (request) => asJson({ ...request, ...Object.fromEntries(ASIDE.map((name) => [name, undefined])) });

function progress(job) {
  if (job.waiting_reason) return job.waiting_reason;
  if (job.status === "validating") return "Reading the input, to draw the sample…";
  const { done, total } = countsOf(job);
  return `Running: ${count(done)} of ${plural(total, "row")}…`;
}

// `requestNow` gives the job as the form has it. `launchReusing` takes a trial's id, and runs the whole job.
export function trialPanel(signal, words, { requestNow, launchReusing, onEnded }) {
  const [element, problem] = [h("div", { class: "trial" }), h("div")];
  // The latest trial's `id`, the `essence` of its request, and the id of the trial `before` it.
  let trial = recall("trial");
  let seen;

  function isStale() {
    try {
      return essenceOf(requestNow()) !== trial.essence;
    } catch {
      return true;
    }
  }

  function nextSteps({ id, status, settings }) {
    if (status !== "completed") return null;
    const compare = trial.before && buttonLink("Compare with the last trial", `#/jobs/${trial.before}/compare/${id}`);
    // A job reuses only one other, and the one that the user named may have far more answers.
    const goOn = !settings.reuse && action("Launch, reusing these answers", "", problem, () => launchReusing(id));
    return buttonRow(buttonLink("Open the trial", `#/jobs/${id}`), compare, goOn);
  }

  function results({ job, rows }) {
    const running = !job.ended_at && notice("warn", progress(job));
    const failure = job.status === "failed" && notice("bad", words.of(job.errors[0].message, job.errors[0].param));
    return [
      running,
      failure,
      job.score && accuracyLine(job.score),
      nextSteps(job),
      rows.length > 0 && rowsTable(rows, job),
    ];
  }

  function draw() {
    update(problem);
    if (!seen) return update(element);
    const stale = notice("plain", "The settings have changed since ", jobLink(trial.id, "the last trial"), ".");
    update(element, h("h2", {}, "Trial"), isStale() ? stale : results(seen));
  }

  async function load(isCurrent) {
    if (!trial) return false;
    const job = await get(`v1/jobs/${trial.id}`);
    const { data: rows } = await get(`v1/jobs/${trial.id}/rows?limit=${SHOWN_ROWS}`);
    if (!isCurrent()) return false;
    seen = { job, rows: rows.sort((one, other) => one.row - other.row) };
    draw();
    if (job.ended_at) onEnded();
    return !job.ended_at;
  }

  async function run(request, title) {
    const { id } = await create("v1/jobs", asTrial(request, title));
    if (signal.aborted) return;
    const before = seen?.job.settings.input === request.input && seen.job.status !== "failed" ? trial.id : undefined;
    [trial, seen] = [{ id, before, essence: essenceOf(request) }, undefined];
    remember("trial", trial);
    draw();
    await refresh();
    // The button is at the foot of the form, and the trial at the top of the column beside it.
    element.scrollIntoView();
  }

  // The trial may have been deleted since.
  const refresh = poll(signal, load, (error) => error.status === 404 || showError(problem)(error));
  return { element: [problem, element], run, draw };
}
