// The list of jobs.

import { h, update } from "./dom.js";
import { ago, count, duration, empty, field, jobBadge, notice, progressBar, table } from "./parts.js";
import { get, poll } from "./service.js";

const STATUSES = ["active", "completed", "failed", "cancelled", "expired"];

function row(job) {
  const { total, completed, failed } = job.request_counts;
  const eta = job.eta_seconds != null && ` · ${duration(job.eta_seconds)} left`;
  const rows = [`${count(completed + failed)} of ${count(total)}`, failed > 0 && ` · ${count(failed)} failed`, eta];
  return [
    [h("a", { href: `#/jobs/${job.id}` }, job.name || job.id), h("small", {}, [job.retry_of && "retry", job.kind, job.owner].filter(Boolean).join(" · "))],
    jobBadge(job),
    total ? [progressBar(job.request_counts), h("small", {}, rows)] : h("small", { class: "clipped" }, job.errors[0]?.message ?? "Reading the input"),
    job.model ?? "–",
    ago(job.created_at),
  ];
}

export function showJobs(view, signal) {
  const list = h("div");
  const pager = h("div", { class: "pager" });
  let cursors = [];
  const choice = (all, names) =>
    h("select", { onchange: () => go([]) }, h("option", { value: "" }, all), names.map((name) => h("option", {}, name)));
  const status = choice("Any status", STATUSES);
  const model = choice("Any model", []);
  get("v1/models").then(({ data }) => model.append(...data.map(({ id }) => h("option", {}, id))), () => {});

  function go(to) {
    cursors = to;
    refresh();
  }

  const refresh = poll(signal, async (current) => {
    const filters = Object.entries({ status: status.value, model: model.value, after: cursors.at(-1) }).filter(([, value]) => value);
    const page = await get(`v1/jobs?${new URLSearchParams(filters)}`);
    if (!current()) return;
    const nothing = filters.length
      ? empty("No jobs match", "Try another status or model.")
      : empty("No jobs yet", h("a", { href: "#/new" }, "Drop in a table or a batch file"), ", or point an OpenAI client at ", h("code", {}, new URL("v1", location.href).href), ".");
    update(list, page.data.length ? table("jobs", ["Job", "Status", "Progress", "Model", "Created"], page.data.map(row)) : nothing);
    update(pager, (cursors.length > 0 || page.has_more) && [
      h("button", { disabled: !cursors.length, onclick: () => go(cursors.slice(0, -1)) }, "Newer"),
      h("button", { disabled: !page.has_more, onclick: () => go([...cursors, page.last_id]) }, "Older"),
    ]);
  }, (error) => update(list, notice("bad", error.message)));

  const filters = h("div", { class: "filters" }, field("Status", status), field("Model", model));
  view.append(h("div", { class: "title" }, h("h1", {}, "Jobs"), filters), list, pager);
}
