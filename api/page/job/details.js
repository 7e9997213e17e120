// Where a job's rows came from, and where they went.

import { h } from "../base/dom.js";
import { withNames } from "../base/names.js";
import { terms } from "../base/parts.js";
import { count, detected, plural } from "../base/words.js";
import { canBeJudged } from "./standing.js";

export function details(job, described) {
  const { input, reuse, output, sample, seed } = job.settings ?? {};
  const drawnFrom = job.detected?.sampled_from;
  const chain = h("a", { href: `#/new?input=${job.id}` }, "Run another job on these results");
  const compare = h("a", { href: `#/jobs/${job.id}/compare` }, "Compare with another job");
  const entries = [
    ["Id", job.id],
    ["Input", withNames(input)],
    ["Sample", drawnFrom && `${count(Math.min(sample, drawnFrom))} of ${plural(drawnFrom, "row")}, by seed ${seed}`],
    ["Reuses", withNames(reuse)],
    ["Endpoint", job.endpoint],
    ["Model revision", job.model_revision],
    ["Read as", job.detected && detected(job.detected)],
    ["Added columns", job.output_columns && Object.values(job.output_columns).join(", ")],
    ["Written to", output?.uri],
    ...Object.entries(job.metadata ?? {}),
    ["Next step", job.has_results && [chain, canBeJudged(job, described) && [" · ", compare]]],
  ];
  return [h("h2", {}, "Details"), terms(entries)];
}
