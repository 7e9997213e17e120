// A job's finished rows, filtered and a page at a time.

import { showError } from "../base/actions.js";
import { address, cursorsOf, queryOf, setParams } from "../base/address.js";
import { h, update } from "../base/dom.js";
import { Form, menu, named, number, onEdit } from "../base/form.js";
import { empty, goToTitle, pager } from "../base/parts.js";
import { poll } from "../base/polling.js";
import { get } from "../base/service.js";
import { neverRan, outcomeName } from "../base/words.js";
import { rowsTable } from "./rows.js";
import { countsOf, hasConfidence } from "./standing.js";

const PAGE_ROWS = 10;
const SHARE = { min: 0, max: 1, step: "any" };
// The filters, by their names in the api.
const FILTERS = {
  error: menu("Outcome"),
  property: menu("Property"),
  correct: menu("Right or wrong", Object.entries({ "": "Either", true: "Right", false: "Wrong" })),
  gold: menu("Gold"),
  label: menu("Label"),
  confidence_from: number("Confidence from", SHARE),
  confidence_below: number("Confidence below", SHARE),
};
const NO_FILTERS = Object.fromEntries(Object.keys(FILTERS).map((name) => [name, ""]));

function outcomesOf({ settings, errors }) {
  const flaws = [
    "cut_off",
    settings && "repetition",
    settings?.choices && "invalid_choice",
    settings?.schema && "invalid_json",
  ];
  const causes = errors.map(({ code }) => code).filter((code) => !neverRan(code));
  const codes = new Set(["whole", "flawed", ...flaws, "any", ...causes].filter(Boolean));
  return [["", "Any outcome"], ...[...codes].map((code) => [code, outcomeName(code)])];
}

// `jobNow` gives the job as it was last seen.
export function finishedRows(signal, jobNow, onDrawn) {
  const form = new Form(FILTERS, address().params);
  const [list, buttons] = [h("div"), h("div", { class: "pager" })];
  let page = blankPage(cursorsOf(address().params));
  let jobsLabels = [];

  // One row more than a page is fetched, to know whether there is a next page.
  function blankPage(cursors) {
    return { cursors, filters: form.values(), after: cursors.at(-1), rows: [], hasMore: true, seenAt: 0 };
  }

  const wantsMore = () => page.rows.length <= PAGE_ROWS;

  function nothing() {
    if (page.hasMore) return empty("Searching…", "A large job takes some time.");
    if (queryOf(page.filters)) return empty("No rows match", jobNow().ended_at ? "Try another filter." : "So far.");
    if (jobNow().ended_at) return empty("No rows finished", "The job ended first.");
    return empty("No rows have finished", "They appear here a few seconds after they do.");
  }

  function draw() {
    const shown = page.rows.slice(0, PAGE_ROWS);
    const searching = page.hasMore && wantsMore() && h("p", { class: "muted" }, "Searching for more…");
    update(list, shown.length ? [rowsTable(shown, jobNow()), searching] : nothing());
    update(buttons, pager(title, page.cursors, !wantsMore() && shown.at(-1).id, turnTo));
  }

  async function load(isCurrent) {
    const job = jobNow();
    const { done } = countsOf(job);
    // Rows come from S3, so they are asked for only when there are new ones.
    page.hasMore ||= done > page.seenAt;
    page.seenAt = done;
    while (page.hasMore && wantsMore()) {
      const query = queryOf({ ...page.filters, after: page.after, limit: PAGE_ROWS + 1 - page.rows.length });
      const found = await get(`v1/jobs/${job.id}/rows?${query}`);
      if (!isCurrent()) return false;
      page.rows.push(...found.data);
      [page.after, page.hasMore] = [found.last_id ?? page.after, found.has_more];
      draw();
    }
    draw();
    onDrawn();
    return !job.ended_at && wantsMore();
  }

  function turnTo(cursors) {
    page = blankPage(cursors);
    setParams({ ...page.filters, after: cursors.join() });
    offer(jobsLabels);
    draw();
    refresh();
  }

  function choose(filters) {
    form.set({ ...NO_FILTERS, ...filters });
    turnTo([]);
    goToTitle(title);
  }

  function offer(labels) {
    jobsLabels = labels;
    const job = jobNow();
    const properties = job.score?.properties ?? {};
    const scored = (properties[page.filters.property] ?? job.score)?.labels.map(({ label }) => label) ?? [];
    const answers = labels.length > 0 ? labels : scored;
    form.offer("error", outcomesOf(job));
    form.offer("property", [["", "The whole answer"], ...named(Object.keys(properties))]);
    form.offer("gold", [["", "Any gold"], ...named(scored)]);
    form.offer("label", [["", "Any label"], ...named(answers)]);
    const useful = [
      "error",
      Object.keys(properties).length > 1 && "property",
      job.settings?.gold && "correct",
      scored.length > 0 && "gold",
      answers.length > 0 && "label",
      hasConfidence(job) && ["confidence_from", "confidence_below"],
    ];
    // A filter that is set is never out of sight.
    form.showOnly([...useful.flat(), ...Object.keys(FILTERS).filter((name) => page.filters[name])]);
  }

  const title = h("h2", { tabindex: -1 }, "Finished rows");
  const refresh = poll(signal, load, showError(list));
  const filters = h("div", { class: "filters" }, Object.values(form.fields));
  onEdit(filters, signal, () => turnTo([]));
  return { element: h("section", { class: "finished" }, title, filters, list, buttons), choose, offer, refresh };
}
