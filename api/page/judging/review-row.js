// One row under review, and the keys that judge it.

import { h } from "../base/dom.js";
import { buttonRow, captioned, small, text } from "../base/parts.js";
import { count } from "../base/words.js";
import { answer, gradeBadge, listedPrompt } from "../job/rows.js";

const LABEL_KEYS = "123456789";

// Each command has its `key`, its `name`, and what it does. `does` has the view's own functions.
export function commandsFor(labels, does) {
  const asLabel = (label, at) => ({ key: LABEL_KEYS[at], name: label, run: () => does.judge({ answer: label }) });
  const hasKeys = labels.length > 0 && labels.length <= LABEL_KEYS.length;
  return {
    verdicts: [
      { key: "y", name: "Right", run: () => does.judge({ correct: true }) },
      { key: "n", name: "Wrong", run: () => does.judge({ correct: false }) },
      !hasKeys && { key: "a", name: "Give the right answer", run: does.edit },
    ].filter(Boolean),
    labels: hasKeys ? labels.map(asLabel) : [],
    moves: [
      { key: "ArrowLeft", shown: "←", name: "Back", run: () => does.move(-1) },
      { key: "ArrowRight", shown: "→", name: "Skip", run: () => does.move(1) },
      { key: "x", name: "Clear the verdict", run: does.clear },
    ],
  };
}

function keyButton({ key, shown = key, name, run }) {
  const cap = h("kbd", { "aria-hidden": "true" }, shown);
  return h("button", { "aria-keyshortcuts": key, onclick: run }, cap, h("span", {}, name));
}

export function keyButtons({ verdicts, labels, moves }) {
  const byLabel = labels.length > 0 && [
    small("Or give the right label, so that the row can score your next job:"),
    buttonRow(labels.map(keyButton)),
  ];
  return h("div", { class: "keys" }, buttonRow(verdicts.map(keyButton)), byLabel, buttonRow(moves.map(keyButton)));
}

function verdictOf({ verdict }) {
  if (!verdict) return null;
  const given = !verdict.correct && verdict.answer !== null && text(verdict.answer);
  return captioned("Your verdict", gradeBadge(verdict.correct), given);
}

export function rowUnderReview(row, job, size) {
  // Each half scrolls by itself, so that a long prompt cannot push the answer out of sight.
  const half = (kind, name, ...content) =>
    h("div", { class: kind, tabindex: 0, role: "group", "aria-label": name }, content);
  const asked = half("", "The prompt", listedPrompt(row.prompt, job, Infinity));
  const answered = half("judged", "The answer", captioned("The answer", answer(row, job, Infinity)), verdictOf(row));
  return [
    small(`${count(row.place)} of ${count(size)} · row ${count(row.row)}`),
    h("div", { class: "split" }, asked, answered),
  ];
}
