// Why a job or some of its rows failed, with a few rows of each cause.

import { h } from "../base/dom.js";
import { withNames } from "../base/names.js";
import { get } from "../base/service.js";
import { count, neverRan, plural } from "../base/words.js";
import { rowsTable } from "./rows.js";
import { countsOf } from "./standing.js";

const EXAMPLES = 3;
const MOST_ERRORS = 50;

const errorsOf = (job) => job.errors.filter(({ code }) => !neverRan(code) || !job.request_counts.total);

// Rows come from S3, so a cause's rows are asked for only until there are enough to show.
export async function loadExamples(job, examples) {
  if (!countsOf(job).failed) return;
  for (const { code, count: rows } of errorsOf(job).slice(0, MOST_ERRORS)) {
    if (examples.get(code)?.length >= Math.min(rows, EXAMPLES)) continue;
    const found = await get(`v1/jobs/${job.id}/rows?limit=${EXAMPLES}&error=${code}`);
    examples.set(code, found.data);
  }
}

export function failures(job, examples, words, choose) {
  function group({ code, count: total, message, param }) {
    const rows = examples.get(code) ?? [];
    const title = h("h3", {}, h("code", {}, code ?? "error"), rows.length > 0 && ` ${plural(total, "row")}`);
    const all = total > EXAMPLES && h("button", { onclick: () => choose({ error: code }) }, `Show all ${count(total)}`);
    return h(
      "div",
      { class: "cause" },
      title,
      h("div", { class: "text" }, withNames(words.of(message, param))),
      rows.length > 0 && [rowsTable(rows, job), all],
    );
  }
  const errors = errorsOf(job);
  const left = errors.length - MOST_ERRORS;
  const more = left > 0 && h("p", {}, `And ${count(left)} more.`);
  return errors.length > 0 && [h("h2", {}, "Errors"), errors.slice(0, MOST_ERRORS).map(group), more];
}
