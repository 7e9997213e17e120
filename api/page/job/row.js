// One row, whole.

import { showMissing } from "../base/actions.js";
import { h } from "../base/dom.js";
import { namedJobLink } from "../base/names.js";
import { heading, terms, text } from "../base/parts.js";
import { eventually } from "../base/polling.js";
import { outcomeName } from "../base/words.js";
import { answer, prompt } from "./rows.js";

const section = (title, content) => [h("h2", {}, title), h("div", { class: "card whole" }, content)];

function details(row) {
  return terms([
    ["Outcome", outcomeName(row.outcome)],
    ["Id", row.custom_id !== null && String(row.custom_id)],
    ["Model", row.model],
    ["Finish reason", [row.finish_reason].flat().join(", ")],
  ]);
}

function reply({ response }) {
  const json = response && text(JSON.stringify(response, null, 2), "json", Infinity);
  return json && h("details", { class: "whole reply" }, h("summary", {}, "The reply, as JSON"), json);
}

export async function showRow(view, signal, jobId, rowId) {
  const paths = [`v1/jobs/${jobId}`, `v1/jobs/${jobId}/rows/${rowId}`];
  const [job, row] = await Promise.all(paths.map((path) => eventually(signal, path, showMissing(view, "row"))));
  const title = heading([`Row ${row.row} of `, namedJobLink(job)]);
  const texts = [section("Prompt", prompt(row.prompt, Infinity)), section("Answer", answer(row, job, Infinity))];
  view.append(h("div", {}, title, details(row), texts, reply(row)));
}
