// An accuracy, which is never shown without its interval.

import { h } from "../base/dom.js";
import { small, tile } from "../base/parts.js";
import { count, percent, plural, span } from "../base/words.js";

const tally = ({ correct, rows }) => `${count(correct)} of ${plural(rows, "row")}`;

export function intervalBar({ accuracy, interval: [low, high] }) {
  const box = { class: "bar interval", viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": "true" };
  const range = h("path", { class: "range", d: `M${low} 0H${high}V1H${low}z` });
  return h("svg", box, range, h("path", { class: "point", d: `M${accuracy} 0V1` }));
}

export function accuracyTile(name, score) {
  if (score.accuracy === null) return tile(name, "–", "No row is scored.");
  const notes = [`${span(score.interval)}, at 95%`, "rows" in score && small(tally(score))];
  return tile(name, [percent(score.accuracy), intervalBar(score)], notes);
}

export function accuracyLine(score) {
  if (!score.rows) return null;
  const interval = small(`${tally(score)}. With 95% confidence, the accuracy is ${span(score.interval)}.`);
  return h("p", { class: "standing" }, `${percent(score.accuracy)} right`, interval);
}
