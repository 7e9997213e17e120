// Trying a table job on a few random rows.

import { h, update } from "../base/dom.js";
import { action, notice, showError } from "../base/parts.js";
import { get, poll } from "../base/service.js";
import { rowsTable } from "../job/rows.js";
import { create } from "./creating.js";

export const SAMPLE_ROWS = 10;
// A sample goes ahead of the owner's other jobs, since someone is waiting for it.
const PRIORITY = 1000;

// `launchReusing` is called with the sample's id, to run the whole job without answering those rows again.
export function sampler(signal, launchReusing) {
  const element = h("div");
  let leave = new AbortController();

  function goOn(job) {
    // A job reuses only one other, and the one that the user named may have far more answers.
    if (job.status !== "completed" || job.settings.reuse) return null;
    const problem = h("div");
    const button = action("Launch, reusing these answers", "", problem, () => launchReusing(job.id));
    return [h("div", { class: "actions" }, button), problem];
  }

  async function show(id, isCurrent) {
    const job = await get(`v1/jobs/${id}`);
    const { data: rows } = await get(`v1/jobs/${id}/rows`);
    rows.sort((one, other) => one.row - other.row);
    const doing = job.status === "validating" ? "Reading the input, to draw the sample…" : "Running…";
    const running = !job.ended_at && notice("warn", job.waiting_reason ?? doing);
    const failure = job.status === "failed" && notice("bad", job.errors[0].message);
    const answers = rows.length > 0 && rowsTable(rows, job);
    if (isCurrent()) update(element, h("h2", {}, "Sample"), running, failure, answers, goOn(job));
    return !job.ended_at;
  }

  function clear() {
    leave.abort();
    leave = new AbortController();
    update(element);
  }

  async function run(request, title) {
    const name = `Sample of ${(request.name ?? title).slice(0, 500)}`;
    const sample = Math.min(request.sample ?? SAMPLE_ROWS, SAMPLE_ROWS);
    // A sample does not write to the S3 prefix, which must stay empty for the whole job.
    const { id } = await create("v1/jobs", { ...request, name, sample, priority: PRIORITY, output: undefined });
    clear();
    poll(AbortSignal.any([signal, leave.signal]), (isCurrent) => show(id, isCurrent), showError(element));
  }

  return { element, run, clear };
}
