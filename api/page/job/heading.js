// The top of a job's view: its name, what can be done with it, and what needs saying.

import { action, asking, downloads } from "../base/actions.js";
import { goTo } from "../base/address.js";
import { h } from "../base/dom.js";
import { kept } from "../base/kept.js";
import { withNames } from "../base/names.js";
import { ago, buttonLink, buttonRow, notice } from "../base/parts.js";
import { call } from "../base/service.js";
import { dotted, neverRan, plural } from "../base/words.js";
import { hasItsInputs, ranEveryRow, runWholeTable } from "../launching/whole.js";
import { canBeJudged, countsOf, jobBadge, retriedAs } from "./standing.js";

function nextSteps(job, { described, signal, problem }) {
  const path = `#/jobs/${job.id}`;
  if (job.status === "failed")
    return job.kind !== "message_batch" && buttonLink("Mend it", `${path}/change`, "primary");
  if (!(job.settings && job.ended_at)) return null;
  const hasAnswers = countsOf(job).completed > 0;
  const goOn = hasAnswers && !ranEveryRow(job) && hasItsInputs(job);
  return [
    buttonLink(hasAnswers ? "Try a change" : "Mend it", `${path}/change`, hasAnswers ? "" : "primary"),
    hasAnswers && canBeJudged(job, described) && buttonLink("Review answers", `${path}/review`),
    goOn && action("Run the whole table", "", problem, () => runWholeTable(signal, job)),
  ];
}

// `page` has the view's `signal`, the `described` options, a place for a `problem`, and a way to `refresh`.
export function jobHeading(job, page) {
  const { problem, refresh } = page;
  const path = `v1/jobs/${job.id}`;
  const cancel = () => call("POST", `${path}/cancel`).then(refresh);
  const remove = () => call("DELETE", path).then(() => goTo(kept("jobs") ?? "#/"));
  const cancellable = ["validating", "in_progress"].includes(job.status);
  const steps = buttonRow(
    cancellable && asking("Cancel", "Cancel this job? Its finished rows are kept.", problem, cancel),
    nextSteps(job, page),
    job.ended_at && job.request_counts.total > 0 && buttonLink("Retry", `#/jobs/${job.id}/retry`),
    job.ended_at && asking("Delete", "Delete this job and its results?", problem, remove),
  );
  const about = [jobBadge(job), " ", dotted(job.model, job.owner), " · created ", ago(job.created_at)];
  const title = h("div", {}, h("h1", {}, job.name || job.id), h("p", { class: "muted" }, about));
  const saving = job.has_results && buttonRow(downloads(`${path}/results`, problem));
  return h("div", { class: "title" }, title, h("div", { class: "steps-and-downloads" }, steps, saving));
}

export function notices(job, words) {
  const tone = job.waiting_code === "load_failed" ? "bad" : "warn";
  const waiting = job.waiting_reason && notice(tone, withNames(job.waiting_reason));
  const retryOf = job.retry_of && notice("plain", "This is a retry of ", withNames(job.retry_of), ".");
  const ending = job.rows_not_run > 0 && job.errors.find(({ code }) => neverRan(code));
  const notRun =
    ending && notice("warn", `${plural(job.rows_not_run, "row")} did not run. ${words.of(ending.message)}`);
  return [waiting, retryOf, retriedAs(job), notRun, words.warnings(job.warnings)];
}
