// Trying a table job on its first rows.

import { create } from "./creating.js";
import { h, update } from "./dom.js";
import { notice, showError } from "./parts.js";
import { rowsTable } from "./rows.js";
import { get, poll } from "./service.js";

export const SAMPLE_ROWS = 10;
// A sample goes ahead of the owner's other jobs, since someone is waiting for it.
const PRIORITY = 1000;

export function sampler(signal) {
  const element = h("div");
  let leave = new AbortController();

  async function show(id, isCurrent) {
    const job = await get(`v1/jobs/${id}`);
    const { data: rows } = await get(`v1/jobs/${id}/rows`);
    rows.sort((one, other) => one.row - other.row);
    const running = !job.ended_at && notice("warn", job.waiting_reason ?? "Running…");
    const failure = job.status === "failed" && notice("bad", job.errors[0].message);
    const answers = rows.length > 0 && rowsTable(rows, job);
    if (isCurrent()) update(element, h("h2", {}, "Sample"), running, failure, answers);
    return !job.ended_at;
  }

  function clear() {
    leave.abort();
    leave = new AbortController();
    update(element);
  }

  async function run(request, title) {
    const name = `Sample of ${(request.name ?? title).slice(0, 500)}`;
    const limit = Math.min(request.limit ?? SAMPLE_ROWS, SAMPLE_ROWS);
    // A sample does not write to the S3 prefix, which must stay empty for the whole job.
    const { id } = await create("v1/jobs", { ...request, name, limit, priority: PRIORITY, output: undefined });
    clear();
    poll(AbortSignal.any([signal, leave.signal]), (isCurrent) => show(id, isCurrent), showError(element));
  }

  return { element, run, clear };
}
