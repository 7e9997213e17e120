// Where a job stands, as every view says it.

import { jobLink, notice } from "../base/parts.js";
import { duration } from "../base/words.js";

// The api counts rows that never ran as failed, as OpenAI's API does.
export function countsOf(job) {
  const { total, completed, failed } = job.request_counts;
  const notRun = job.rows_not_run;
  return { total, completed, failed: failed - notRun, notRun, done: completed + failed - notRun };
}

// A job with a proxy has answered few rows until its last phase, so each earlier one has its own progress.
export const earlyPhaseOf = ({ agreement }) => (agreement?.phase?.name === "finishing" ? null : agreement?.phase);

export const stallOf = (job) => job.stalled_seconds !== null && `no rows for ${duration(job.stalled_seconds)}`;

export function hasConfidence({ settings }) {
  const { confidence, scores, calibrate, vote, task } = settings ?? {};
  return Boolean(confidence || scores || calibrate || vote || task === "classify");
}

export function retriedAs({ retries }) {
  const links = retries.map((id, index) => [index > 0 && ", ", jobLink(id)]);
  return retries.length > 0 && notice("plain", "This job was retried as ", links, ".");
}
