// A confusion matrix. Each cell leads to its rows.

import { h } from "../base/dom.js";
import { small } from "../base/parts.js";
import { count, plural } from "../base/words.js";

// The service keeps every confusion among this many labels.
const MOST_WHOLE = 20;
// Of more labels than that, only those in the commonest confusions are shown.
const MOST_CONFUSED = 12;
const SHADES = 3;

function shownLabels({ labels, confusions }) {
  if (labels.length <= MOST_WHOLE) return labels;
  const byName = new Map(labels.map((each) => [each.label, each]));
  const named = [...confusions.flatMap(({ gold, label }) => [gold, label]), ...byName.keys()];
  return [...new Set(named)].slice(0, MOST_CONFUSED).map((name) => byName.get(name));
}

// `choose` takes the filters that find a cell's rows.
export function confusionMatrix(score, choose) {
  const labels = shownLabels(score);
  if (labels.length === 0) return null;
  const isWhole = labels.length === score.labels.length;
  const confused = new Map(score.confusions.map(({ gold, label, rows }) => [JSON.stringify([gold, label]), rows]));
  const rowsAt = (gold, { label }) =>
    label === gold.label ? gold.correct : (confused.get(JSON.stringify([gold.label, label])) ?? 0);
  const restOf = (gold) => labels.reduce((rest, answer) => rest - rowsAt(gold, answer), gold.rows);
  const hasRest = labels.some(restOf);

  function cell(gold, rows, tone, about, filters) {
    if (!rows) return h("td");
    const shade = Math.ceil((SHADES * rows) / gold.rows);
    const name = `${plural(rows, "row")} with the gold ${gold.label} ${about}`;
    const onclick = () => choose({ gold: gold.label, ...filters });
    return h(
      "td",
      {},
      h("button", { class: `${tone} shade-${shade}`, "aria-label": name, title: name, onclick }, count(rows)),
    );
  }

  function line(gold) {
    const answered = (answer) =>
      cell(gold, rowsAt(gold, answer), answer === gold ? "right" : "wrong", `and the answer ${answer.label}`, {
        label: answer.label,
      });
    const [about, filters] = isWhole
      ? ["and no answer", { error: "flawed" }]
      : ["and another answer. Show all its wrong rows", {}];
    const rest = hasRest && cell(gold, restOf(gold), "wrong", about, { ...filters, correct: "false" });
    return h(
      "tr",
      {},
      h("th", { scope: "row", title: gold.label }, h("span", {}, gold.label)),
      labels.map(answered),
      rest,
    );
  }

  const names = [...labels.map(({ label }) => label), hasRest && (isWhole ? "(no answer)" : "(another)")].filter(
    Boolean,
  );
  const headings = names.map((name) => h("th", { scope: "col", title: name }, h("span", {}, name)));
  const head = h("thead", {}, h("tr", {}, h("td", {}, small("Gold ↓  Answer →")), headings));
  const body = h("tbody", {}, labels.filter(({ rows }) => rows > 0).map(line));
  const part =
    !isWhole &&
    small(
      `These are the ${labels.length} of ${count(score.labels.length)} labels that are confused most. A very rare confusion counts as another.`,
    );
  return h(
    "div",
    {},
    h("h3", {}, "Confusions"),
    h("div", { class: "scrolls" }, h("table", { class: "matrix" }, head, body)),
    part,
  );
}
