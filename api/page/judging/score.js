// How right a job is, by its gold and by its review.

import { h } from "../base/dom.js";
import { buttonLink, buttonRow, countButton, small, tile, tiles } from "../base/parts.js";
import { count, percent, span } from "../base/words.js";
import { accuracyTile, intervalBar } from "./accuracy.js";
import { confusionMatrix } from "./matrix.js";

// Thresholds that keep the same rows say the same, so only the highest of them is shown.
function againstConfidence(thresholds, choose) {
  const distinct = thresholds.filter(({ rows }, at) => rows !== thresholds[at + 1]?.rows);
  function item(each) {
    const kept = h("span", {}, `From ${each.confidence_from}: ${percent(each.share)} kept`);
    const parts = [
      kept,
      " ",
      h("b", { title: span(each.interval) }, `${percent(each.accuracy)} right`),
      intervalBar(each),
    ];
    const onclick = () => choose({ confidence_from: String(each.confidence_from), correct: "false" });
    return h("li", {}, h("button", { disabled: each.correct === each.rows, onclick }, parts));
  }
  const title = "Accuracy against confidence";
  const list = h("ul", { "aria-label": title }, distinct.map(item));
  const key = small("Each line keeps the rows of at least that confidence, and leads to the wrong ones.");
  return distinct.length > 0 && h("div", { class: "counts" }, h("div", {}, h("h3", {}, title), list, key));
}

function figures(name, score, choose) {
  const wrong = score.rows - score.correct;
  const showWrong = countButton(wrong, `Show the ${count(wrong)} wrong`, () => choose({ correct: "false" }));
  return tiles(
    accuracyTile(name, score),
    tile("Wrong", showWrong, score.unanswered > 0 && `${count(score.unanswered)} with no usable answer`),
    score.macro_f1 !== null && tile("Macro F1", score.macro_f1.toFixed(2), "the mean over the labels"),
  );
}

function property([name, score], choose) {
  const within = (filters) => choose({ property: name, ...filters });
  return h("div", { class: "property" }, figures(`Accuracy of ${name}`, score, within), confusionMatrix(score, within));
}

export function scoreCard(score, choose) {
  const properties = Object.entries(score.properties);
  const charts = h(
    "div",
    { class: "charts" },
    confusionMatrix(score, choose),
    againstConfidence(score.thresholds, choose),
  );
  const calibration = score.calibration && h("p", { class: "muted" }, score.calibration.message);
  const parts = properties.length > 1 && properties.map((each) => property(each, choose));
  return [
    h("h2", {}, "Score"),
    h("div", { class: "card score" }, figures("Accuracy", score, choose), calibration, charts, parts),
  ];
}

export function reviewCard(job, review) {
  if (!review?.rows) return null;
  const goOn = buttonRow(buttonLink("Open the review", `#/jobs/${job.id}/review`));
  return [
    h("h2", {}, "Review"),
    h("div", { class: "card score reviewed" }, tiles(accuracyTile("Accuracy by review", review)), goOn),
  ];
}
