// One job.

import { showError, showMissing } from "../base/actions.js";
import { keepPlace } from "../base/address.js";
import { h, update } from "../base/dom.js";
import { learnNames } from "../base/names.js";
import { eventually, poll } from "../base/polling.js";
import { get, LONG_SECONDS } from "../base/service.js";
import { percent } from "../base/words.js";
import { reviewCard, scoreCard } from "../judging/score.js";
import { loadOptions } from "../options/fields.js";
import { FormWords } from "../options/form-words.js";
import { labelsOf } from "../options/labels.js";
import { requestOf } from "../options/requests.js";
import { agreementCard } from "./agreement.js";
import { details } from "./details.js";
import { failures, loadExamples } from "./failures.js";
import { figuresCard } from "./figures.js";
import { finishedRows } from "./finished.js";
import { jobHeading, notices } from "./heading.js";
import { whatCameOut } from "./outcomes.js";
import { promptAndSettings } from "./settings.js";
import { canBeJudged, countsOf } from "./standing.js";

const CHART_MS = 4000;
// An ended job may still be retried, reviewed or deleted, from somewhere else.
const ENDED_POLL_MS = 5000;

function mentionedBy(job) {
  const { input, reuse, gold, examples } = job.settings ?? {};
  return [input, reuse, gold, examples?.input, job.retry_of, job.retries, job.waiting_reason, job.warnings, job.errors];
}

export async function showJob(view, signal, id) {
  const path = `v1/jobs/${id}`;
  const sections = Array.from({ length: 9 }, () => h("section"));
  const [head, problem, standing, judged, cameOut, asked, failed, browsed, rest] = sections;
  const examples = new Map();
  const returnToPlace = keepPlace(signal);
  const described = await loadOptions(signal, showMissing(view, "job"));
  const words = new FormWords(described);
  let [job, request, review, summary, rows] = [];
  let hasDrawnRows = false;
  let charted = { at: 0 };

  function settle() {
    if (hasDrawnRows && (summary || !job.ended_at)) returnToPlace();
  }

  function drawRows() {
    function onDrawn() {
      hasDrawnRows = true;
      settle();
    }
    if (!rows) {
      rows = finishedRows(signal, () => job, onDrawn);
      browsed.append(rows.element);
    }
    rows.offer(labelsOf(job.settings?.choices ?? summary?.labels?.map(({ label }) => label) ?? []));
  }

  function draw() {
    const { total, done } = countsOf(job);
    const share = job.ended_at || !total ? "" : `${percent(done / total)} `;
    // The title never has the job's name, since the browser's history would show it to the next user.
    document.title = `${share}Job · Headrace`;
    update(head, jobHeading(job, { signal, described, problem, refresh }));
    update(standing, notices(job, words), figuresCard(job, charted.points), agreementCard(job));
    if (total) drawRows();
    update(judged, job.score && scoreCard(job.score, rows.choose), reviewCard(job, review));
    if (summary) update(cameOut, whatCameOut(summary, rows.choose));
    update(asked, request && promptAndSettings(job.settings, request, described));
    update(failed, failures(job, examples, words, rows?.choose));
    update(rest, details(job, described));
  }

  async function loadChart(seen) {
    const isStale = seen.ended_at ? !charted.isWhole : Date.now() - charted.at > CHART_MS;
    if (!(seen.started_at && isStale)) return;
    charted = { at: Date.now(), isWhole: Boolean(seen.ended_at), points: await get(`${path}/throughput`) };
  }

  async function loadJudging(seen) {
    if (seen.settings) request ??= await requestOf(id);
    if (canBeJudged(seen, described)) review = await get(`${path}/review`);
  }

  // The first summary of a job from an earlier release is slow, since the service must read every answer.
  async function loadSummary() {
    summary = await eventually(signal, `${path}/summary`, showError(cameOut), LONG_SECONDS);
    draw();
    settle();
  }

  function take(seen) {
    const hasJustEnded = seen.ended_at && !job?.ended_at;
    job = seen;
    if (hasJustEnded) rows?.refresh();
    draw();
    if (hasJustEnded && rows) loadSummary();
  }

  async function load(isCurrent) {
    const seen = await get(path);
    try {
      await Promise.all([learnNames(mentionedBy(seen)), loadJudging(seen), loadChart(seen)]);
      await loadExamples(seen, examples);
    } finally {
      if (isCurrent()) take(seen);
    }
    return seen.ended_at ? ENDED_POLL_MS : true;
  }

  const refresh = poll(signal, load, showMissing(view, "job"));
  view.append(...sections);
}
