// Finished rows, beside their prompts.

import { h } from "../base/dom.js";
import { badge, captioned, small, table, text } from "../base/parts.js";
import { plural } from "../base/words.js";
import { mixesModels } from "./standing.js";

function part(item) {
  if (item?.text != null) return item.text;
  if (item?.image_url?.url) return `[image ${item.image_url.url}]`;
  const source = item?.source?.url ?? item?.source?.media_type;
  return source ? `[${item.type} ${source}]` : JSON.stringify(item);
}

export const readable = (content) => (Array.isArray(content) ? content.map(part).join("\n") : content);

export function prompt(value, longest) {
  if (value == null) return small("None is on record.");
  if (!Array.isArray(value) || !value.every((message) => message?.role)) return text(value, "", longest);
  return value.map(({ role, content }) => {
    const kind = role === "system" ? "brief" : "";
    return captioned(String(role), text(readable(content) ?? "", kind, longest));
  });
}

// Confidence is rounded down, so that a row below a threshold also looks below it.
export const confidenceOf = (share) => share !== null && small(`confidence ${share.toFixed(9).slice(0, -6)}`);

export const gradeBadge = (isRight) =>
  isRight !== null && (isRight ? badge("completed", "right") : badge("failed", "wrong"));

function grade({ correct, gold }) {
  const wanted =
    correct === false && text(`The gold is ${typeof gold === "string" ? gold : JSON.stringify(gold)}`, "muted");
  return correct !== null && h("div", { class: "grade" }, gradeBadge(correct), wanted);
}

function samples(row, longest) {
  const reasons = [row.finish_reason].flat();
  return [row.output].flat().map((output, index) => {
    const isCut = reasons.length > 1 ? reasons[index] === "length" : row.outcome === "cut_off";
    const cutOff = isCut && !row.error && badge("waiting", "cut off");
    return h("div", { class: "message" }, text(output ?? "", "", longest), cutOff);
  });
}

// An answer that is not as asked is shown with its error.
export function answer(row, job, longest) {
  const error = row.error && text(row.error, "error", longest);
  if (row.output === null && error) return [error, grade(row)];
  if (job.endpoint === "/v1/embeddings") return [small("A vector"), error];
  const model = mixesModels(job) && row.model && small(`by ${row.model}`);
  return [samples(row, longest), error, confidenceOf(row.confidence), model, grade(row)];
}

// Examples and rehearsed labels are the same in every row, and would bury its own text. The row's page has them all.
export function listedPrompt(turns, { settings }, longest) {
  const hasAddedTurns = settings?.examples || (settings?.choices && settings.instruct);
  const start = hasAddedTurns && turns ? turns.findIndex(({ role }) => role !== "system") : -1;
  if (start < 0 || start === turns.length - 1) return prompt(turns, longest);
  const gap = captioned(`(${plural(turns.length - 1 - start, "earlier turn")})`);
  return [prompt(turns.slice(0, start)), gap, prompt(turns.slice(-1), longest)];
}

export function rowsTable(rows, job) {
  const link = (row) =>
    h("a", { href: `#/jobs/${job.id}/rows/${row.id}`, "aria-label": `Open row ${row.row}` }, row.row);
  const number = (row) => [link(row), row.custom_id != null && small(`id ${row.custom_id}`)];
  const cells = (row) => [number(row), listedPrompt(row.prompt, job), answer(row, job)];
  return table("rows", ["Row", "Prompt", "Answer"], rows.map(cells));
}
