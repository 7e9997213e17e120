// From a job's request to that of its trial, and from a trial to the job on the whole table.

import { parsed } from "../base/json.js";
import { isDeleted } from "../base/names.js";
import { requestOf } from "../options/requests.js";
import { launch } from "./creating.js";

const TITLE = "Sample of ";
// A trial goes ahead of the owner's other jobs, since someone is waiting for it.
const PRIORITY = 1000;

// A trial does not write to the S3 prefix, which must stay empty for the whole job.
export function asTrial(request, title) {
  const name = `${TITLE}${(request.name ?? title).slice(0, 500)}`;
  return { ...request, name, priority: PRIORITY, output: { ...request.output, uri: undefined } };
}

// What `asTrial` replaces in a request, for the whole job to have again.
export const replacedInTrial = ({ priority, output }) => ({ priority, output });

// A stored request, as `requestOf` gives it, without the marks of a trial. An empty name is the input's.
export function withoutTrial({ name, priority, ...request }) {
  const given = parsed(name);
  if (!given?.startsWith(TITLE)) return { ...request, name: given, priority };
  return {
    ...request,
    name: given.slice(TITLE.length),
    priority: parsed(priority) === PRIORITY ? undefined : priority,
  };
}

export function ranEveryRow({ settings, detected, request_counts: counts }) {
  const isLimited = settings.limit && (settings.chunk || settings.limit <= (detected?.sampled_from ?? counts.total));
  return !(isLimited || settings.gold_only || settings.sample < detected?.sampled_from);
}

export const hasItsInputs = ({ settings }) =>
  ![settings.input, settings.gold, settings.examples?.input].some(isDeleted);

// Runs a job's settings on every row of its input. Its own answers are reused.
export async function runWholeTable(signal, job, restored = {}) {
  const request = withoutTrial(await requestOf(job.id));
  for (const name of ["sample", "limit", "gold_only"]) delete request[name];
  if (!request.agreement) delete request.seed;
  const output = { ...parsed(request.output), uri: undefined };
  await launch(signal, "v1/jobs", { ...request, reuse: job.id, output, ...restored });
}
