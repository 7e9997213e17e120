// Where a job stands, as every view says it.

import { jobLink } from "../base/names.js";
import { badge, notice } from "../base/parts.js";
import { duration } from "../base/words.js";

const PHASES = { validating: "planning", in_progress: "running", finalizing: "assembling" };

// The api counts rows that never ran as failed, as OpenAI's API does.
export function countsOf(job) {
  const { total, completed, failed } = job.request_counts;
  const notRun = job.rows_not_run;
  return { total, completed, failed: failed - notRun, notRun, done: completed + failed - notRun };
}

// A job is green only if every row has a usable answer.
export function jobBadge(job) {
  const { completed, failed } = countsOf(job);
  if (job.status === "in_progress" && job.waiting_code) return badge("waiting");
  if (job.status !== "completed") return badge(job.status, PHASES[job.status]);
  if (!completed) return badge("failed", "all rows failed");
  if (completed === job.rows_flagged) return badge("failed", "no usable answer");
  return badge(failed || job.rows_flagged ? "flawed" : "completed", "completed");
}

// A job with a proxy has answered few rows until its last phase, so each earlier one has its own progress.
export const earlyPhaseOf = ({ agreement }) => (agreement?.phase?.name === "finishing" ? null : agreement?.phase);

export const stallOf = (job) => job.stalled_seconds !== null && `no rows for ${duration(job.stalled_seconds)}`;

export function hasConfidence({ settings }) {
  const { confidence, scores, calibrate, vote, task } = settings ?? {};
  return Boolean(confidence || scores || calibrate || vote || task === "classify");
}

export const mixesModels = (job) =>
  job.kept_from.some(({ model }) => model !== job.model) || Boolean(job.agreement?.proxy);

// A job can be reviewed and compared if it has results, with one text for each row.
export function canBeJudged({ has_results: hasResults, settings }, { options }) {
  if (!(hasResults && settings)) return false;
  const { tasks } = options.find(({ name }) => name === "gold");
  return tasks.includes(settings.task) && (settings.vote || !(settings.params.n > 1));
}

export function retriedAs({ retries }) {
  const links = retries.map((id, index) => [index > 0 && ", ", jobLink(id)]);
  return retries.length > 0 && notice("plain", "This job was retried as ", links, ".");
}
