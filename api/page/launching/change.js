// A new job from an earlier job's settings: to try a change on the same rows, or to mend a job that failed.

import { showMissing } from "../base/actions.js";
import { address } from "../base/address.js";
import { Draft } from "../base/drafts.js";
import { parsed, Verbatim } from "../base/json.js";
import { isDeleted, learnNames, namedJobLink, withNames } from "../base/names.js";
import { heading, notice } from "../base/parts.js";
import { eventually, patiently } from "../base/polling.js";
import { get } from "../base/service.js";
import { canBeJudged } from "../job/standing.js";
import { loadOptions } from "../options/fields.js";
import { FormWords } from "../options/form-words.js";
import { choicesAsTyped } from "../options/labels.js";
import { fieldsSetBy, requestOf } from "../options/requests.js";
import { showEditor } from "./editor.js";
import { sourceAt } from "./source.js";
import { withoutTrial } from "./whole.js";

// A change to a job of no more rows than this is tried on all of them.
const FEW_ROWS = 1000;
const EXAMPLES = 12;

function valuesOf(request, options) {
  const { name, ...rest } = withoutTrial(request);
  const set = fieldsSetBy({ ...rest, name: name && new Verbatim(JSON.stringify(name)) }, options);
  const values = Object.fromEntries(set.map(({ key, typed }) => [key, typed]));
  const { typed: choices, descriptions } = request.choices ? choicesAsTyped(request.choices) : {};
  const answer = ["choices", "schema"].find((name) => request[name]) ?? parsed(request.task) ?? "text";
  return { "params.max_tokens": "", ...values, choices, descriptions, answer };
}

// The form describes the job on the whole table, and its trial has the earlier job's rows.
function onTheSameRows({ settings, request_counts: counts }) {
  const whole = { sample: "", gold_only: false, reuse: "", "output.uri": "" };
  if (!(settings.sample || settings.gold_only || counts.total <= FEW_ROWS)) return whole;
  return { ...whole, trialRows: settings.sample ?? counts.total, trialGold: settings.gold_only };
}

// A review's right answers score the change. Those that are shown as examples are not scored, so half are left.
function fromReview(review, job) {
  if (!review.answers) return {};
  const gold = job.settings.gold || job.settings.chunk ? {} : { gold: review.id };
  if (!address().params.examples) return gold;
  const limit = Math.min(EXAMPLES, Math.ceil(review.answers / 2));
  return { ...gold, "examples.input": review.id, "examples.answer": review.answer_column, "examples.limit": limit };
}

async function ofTable(job, described) {
  const [request, source] = await Promise.all([requestOf(job.id), sourceAt(job.settings.input)]);
  const values = valuesOf(request, described.options);
  await learnNames(values);
  for (const key of ["examples.input", "gold", "reuse"]) if (isDeleted(values[key])) values[key] = "";
  if (job.has_results) Object.assign(values, onTheSameRows(job));
  if (canBeJudged(job, described)) Object.assign(values, fromReview(await get(`v1/jobs/${job.id}/review`), job));
  return { source, values };
}

async function ofBatch({ id, name, endpoint, priority }) {
  const batch = await get(`v1/batches/${id}`);
  const values = { runAs: "batch", endpoint, name, priority: priority || "" };
  return { source: { ...(await sourceAt(batch.input_file_id)), kind: "batch" }, values };
}

export async function showChange(view, signal, id) {
  const onRefusal = showMissing(view, "job");
  const [job, described] = await Promise.all([
    eventually(signal, `v1/jobs/${id}`, onRefusal),
    loadOptions(signal, onRefusal),
  ]);
  const [fault] = job.status === "failed" ? job.errors : [];
  await learnNames(fault ?? null);
  const draft = new Draft(location.hash);
  const afresh = () => patiently(signal, () => (job.settings ? ofTable(job, described) : ofBatch(job)), onRefusal);
  view.append(heading([fault ? "Mend " : "Try a change to ", namedJobLink(job)]));
  if (fault)
    view.append(notice("warn", "It failed: ", withNames(new FormWords(described).of(fault.message, fault.param))));
  const baseline = canBeJudged(job, described) ? id : undefined;
  showEditor(view, signal, described, { draft, found: draft.load(), afresh, baseline });
}
