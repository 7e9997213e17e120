// Choosing the job to compare a job with.

import { showMissing } from "../base/actions.js";
import { h } from "../base/dom.js";
import { namedJobLink } from "../base/names.js";
import { ago, empty, heading, table } from "../base/parts.js";
import { eventually } from "../base/polling.js";
import { count } from "../base/words.js";

export async function showOpponents(view, signal, id) {
  const paths = [`v1/jobs/${id}`, "v1/jobs?limit=100"];
  const [job, { data }] = await Promise.all(paths.map((path) => eventually(signal, path, showMissing(view, "job"))));
  const others = data.filter(
    (other) => other.id !== id && other.kind === "table" && other.has_results && other.owner === job.owner,
  );
  function row(other) {
    // The older job is A. Ids sort by creation.
    const link = h("a", { href: `#/jobs/${[id, other.id].sort().join("/compare/")}` }, other.name || other.id);
    return [link, other.model, count(other.request_counts.total), ago(other.created_at)];
  }
  const none = empty(
    "No other job has results",
    h("a", { href: `#/jobs/${id}/change` }, "Try a change"),
    " to get one.",
  );
  const advice = h("p", { class: "muted" }, "Choose one of your latest jobs. It must have run on the same table.");
  const list = others.length > 0 ? [advice, table("", ["Job", "Model", "Rows", "Created"], others.map(row))] : none;
  view.append(h("div", {}, heading(["Compare ", namedJobLink(job), " with"]), list));
}
