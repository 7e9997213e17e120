// Two jobs on the same rows: which is better, whether that is more than chance, and the way on to the whole table.

import { action, showMissing } from "../base/actions.js";
import { recall } from "../base/address.js";
import { h, update } from "../base/dom.js";
import { learnNames, namedJobLink, withNames } from "../base/names.js";
import { buttonLink, buttonRow, countButton, heading, notice, tile, tiles } from "../base/parts.js";
import { patiently, poll } from "../base/polling.js";
import { get, LONG_SECONDS } from "../base/service.js";
import { plural } from "../base/words.js";
import { figuresCard } from "../job/figures.js";
import { notices } from "../job/heading.js";
import { jobBadge } from "../job/standing.js";
import { hasItsInputs, ranEveryRow, runWholeTable } from "../launching/whole.js";
import { loadOptions } from "../options/fields.js";
import { FormWords } from "../options/form-words.js";
import { requestOf } from "../options/requests.js";
import { accuracyTile } from "./accuracy.js";
import { changedRows } from "./changed-rows.js";
import { changedSettings } from "./changed-settings.js";

const TONES = { a: "warn", b: "good" };

const named = (letter, job) => h("p", {}, h("b", {}, `${letter} `), namedJobLink(job), " ", jobBadge(job));

function figures(found, choose) {
  function leading(name, rows, change, note) {
    const button = countButton(rows, `${name}: ${plural(rows, "row")}`, () => choose(change));
    return tile(name, button, note);
  }
  const differing = leading("Differ", found.differing, "", `of ${plural(found.rows, "row")}`);
  if (!found.scored) return tiles(differing);
  return tiles(
    accuracyTile("Accuracy of A", { accuracy: found.accuracy_a, interval: found.interval_a }),
    accuracyTile("Accuracy of B", { accuracy: found.accuracy_b, interval: found.interval_b }),
    leading("Fixed", found.fixed, "fixed", "wrong in A, right in B"),
    leading("Broken", found.broken, "broken", "right in A, wrong in B"),
    differing,
  );
}

function waysOn(signal, [a, b], found, problem) {
  const best = found.accuracy_a > found.accuracy_b ? a : b;
  function onward(job, letter) {
    const kind = job === best ? "primary" : "";
    if (ranEveryRow(job)) return buttonLink(`Open ${letter}, which ran the whole table`, `#/jobs/${job.id}`, kind);
    if (!hasItsInputs(job)) return null;
    const restored = job === b ? recall("restored") : {};
    return action(`Run the whole table with ${letter}`, kind, problem, () => runWholeTable(signal, job, restored));
  }
  const review = !found.scored && buttonLink("Review B's answers", `#/jobs/${b.id}/review`);
  return buttonRow(
    onward(b, "B"),
    onward(a, "A"),
    buttonLink("Try another change", `#/jobs/${best.id}/change`),
    review,
  );
}

function failureOf(job, words) {
  const [{ message, param }] = job.errors;
  return [
    notice("bad", withNames(words.of(message, param))),
    buttonRow(buttonLink("Mend it", `#/jobs/${job.id}/change`, "primary")),
  ];
}

function progressOf(job, words) {
  return [notice("plain", "The comparison comes when the rows have run."), notices(job, words), figuresCard(job)];
}

export async function showComparison(view, signal, ...ids) {
  const onRefusal = showMissing(view, "comparison");
  const path = `v1/jobs/${ids.join("/compare/")}`;
  const [names, standing, changed, problem] = [h("div", { class: "pair" }), h("section"), h("section"), h("div")];
  view.append(heading("Comparison", names), standing, changed);
  const described = await loadOptions(signal, onRefusal);
  const words = new FormWords(described);
  const requests = await patiently(signal, () => Promise.all(ids.map(requestOf)), onRefusal);
  await learnNames(requests);
  update(changed, changedSettings(requests, described));

  function showFound(jobs, found) {
    const rows = found.differing ? changedRows(signal, path, found.scored > 0) : null;
    const verdict = notice(TONES[found.better] ?? "plain", found.message);
    const parts = [figures(found, rows?.choose), verdict, waysOn(signal, jobs, found, problem)];
    standing.replaceChildren(
      h("div", {}, words.warnings(jobs[1].warnings)),
      h("div", { class: "card form compared" }, parts, problem),
    );
    if (rows) view.append(rows.element);
  }

  async function load(isCurrent) {
    const jobs = await Promise.all(ids.map((id) => get(`v1/jobs/${id}`)));
    if (!isCurrent()) return false;
    update(names, named("A", jobs[0]), named("B", jobs[1]));
    const unready = jobs.find((job) => !job.has_results);
    if (unready) {
      update(standing, unready.ended_at ? failureOf(unready, words) : progressOf(unready, words));
      return !unready.ended_at;
    }
    update(standing, notice("plain", "Comparing the answers…"));
    const found = await get(path, LONG_SECONDS);
    if (isCurrent()) showFound(jobs, found);
    return false;
  }

  poll(signal, load, (error) => update(standing, notice("bad", withNames(words.of(error.message)))));
}
