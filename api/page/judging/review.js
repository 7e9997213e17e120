// Judging a random sample of a job's rows, one key to a row.

import { downloads, showError, showMissing } from "../base/actions.js";
import { h, update } from "../base/dom.js";
import { field, line } from "../base/form.js";
import { namedJobLink } from "../base/names.js";
import { buttonLink, buttonRow, empty, heading, small } from "../base/parts.js";
import { eventually, poll } from "../base/polling.js";
import { plural } from "../base/words.js";
import { labelsOf } from "../options/labels.js";
import { accuracyLine } from "./accuracy.js";
import { ReviewQueue } from "./review-queue.js";
import { commandsFor, keyButtons, rowUnderReview } from "./review-row.js";

const CORRECTION = line("Right answer", "Enter saves it, and Escape goes back to the keys.");

function findings(job, review, problem) {
  if (!review.rows) return h("p", { class: "muted" }, "Judge a few dozen rows, and see how right the whole job is.");
  const unanswered = review.rows - review.answers;
  const change = `#/jobs/${job.id}/change`;
  const onward = [
    buttonLink("Try a change", change, "primary"),
    buttonLink("Try these rows as examples", `${change}?examples=review`),
  ];
  return [
    accuracyLine(review),
    review.skipped > 0 &&
      small(`You skipped ${plural(review.skipped, "row")}. If they were hard ones, the accuracy is too high.`),
    unanswered > 0 && small(`${plural(unanswered, "wrong row")} cannot score your next job without the right answer.`),
    buttonRow(review.answers > 0 && onward, downloads(`v1/jobs/${job.id}/review/results`, problem)),
  ];
}

function correctionForm(labels, onAnswer, onLeave) {
  const input = h("input", { list: "labels", required: true, spellcheck: "false" });
  const suggestions = h(
    "datalist",
    { id: "labels" },
    labels.map((value) => h("option", { value })),
  );
  function onsubmit(event) {
    event.preventDefault();
    onAnswer(input.value);
  }
  function onkeydown({ key }) {
    if (key === "Escape") onLeave();
  }
  const form = h(
    "form",
    { class: "address", hidden: true, onsubmit, onkeydown },
    field(CORRECTION, input),
    h("button", {}, "Save"),
    suggestions,
  );
  return { form, input };
}

function showRows(view, signal, job, queue) {
  const { size } = queue.review;
  const labels = labelsOf(job.settings.choices ?? []);
  const [shown, problem, found] = [h("div", { "aria-live": "polite" }), h("div"), h("div", { class: "form" })];
  // One place past the last row is the end of the review.
  let place = queue.review.next ?? size + 1;

  function draw() {
    const row = queue.at(place);
    const end = place > size && empty("That was the last row", "Go back to change a verdict.");
    update(shown, end || (row ? rowUnderReview(row, job, size) : empty("Fetching the row…")));
    update(found, findings(job, queue.review, problem));
  }

  async function load() {
    await queue.fetchFrom(place);
    draw();
    return false;
  }

  function stopEditing() {
    if (correction.form.contains(document.activeElement)) card.focus({ preventScroll: true });
    correction.form.hidden = true;
  }

  function goToPlace(next) {
    place = Math.min(Math.max(next, 1), size + 1);
    stopEditing();
    draw();
    for (const half of shown.querySelectorAll("[role=group]")) half.scrollTop = 0;
    refresh();
  }

  function edit(typed = "") {
    if (!queue.at(place)) return;
    correction.form.hidden = false;
    correction.input.value = typed;
    correction.input.focus();
  }

  // The next row is shown at once. If the verdict is not saved, its row comes back.
  async function save(verdict, step) {
    const [judged, wasTyped] = [place, !correction.form.hidden];
    if (!queue.at(judged)) return;
    update(problem);
    goToPlace(judged + step);
    try {
      await queue.save(judged, verdict);
      draw();
    } catch (error) {
      goToPlace(Math.min(judged, place));
      if (wasTyped && place === judged) edit(verdict?.answer);
      error.message = `The verdict was not saved. ${error.message}`;
      showError(problem)(error);
    }
  }

  const commands = commandsFor(labels, {
    judge: (verdict) => save(verdict, 1),
    clear: () => save(undefined, 0),
    move: (step) => goToPlace(place + step),
    edit: () => edit(labels.length > 0 ? "" : (queue.at(place)?.verdict?.answer ?? queue.at(place)?.output ?? "")),
  });

  function onkeydown(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.repeat || event.target === correction.input) return;
    const command = Object.values(commands)
      .flat()
      .find(({ key }) => key.toLowerCase() === event.key.toLowerCase());
    if (!command) return;
    event.preventDefault();
    command.run();
  }

  const correction = correctionForm(labels, (answer) => save({ answer }, 1), stopEditing);
  const card = h(
    "div",
    { class: "card form review", tabindex: -1 },
    shown,
    keyButtons(commands),
    correction.form,
    problem,
  );
  const refresh = poll(signal, load, showError(shown));
  addEventListener("keydown", onkeydown, { signal });
  draw();
  view.append(heading(["Review ", namedJobLink(job)]), card, h("h2", {}, "So far"), found);
}

export async function showReview(view, signal, id) {
  const paths = [`v1/jobs/${id}`, `v1/jobs/${id}/review`];
  const [job, review] = await Promise.all(paths.map((path) => eventually(signal, path, showMissing(view, "review"))));
  showRows(view, signal, job, new ReviewQueue(id, review));
}
