// A preview's prompts. What every row has is shown once, and what Headrace added is marked.

import { h } from "../base/dom.js";
import { captioned, small, table, text } from "../base/parts.js";
import { prompt, readable } from "../job/rows.js";

// This leaves room for the start of a long row.
const LONGEST = 22000;

// The bounds of the first run of turns that all chats have. A system prompt ahead of it may differ by row.
function sharedTurns(chats) {
  if (chats.length < 2) return [0, 0];
  // A row keeps its last turn, even if every row has the same.
  const has = (chat, turn, at) => at < chat.length - 1 && JSON.stringify(chat[at]) === JSON.stringify(turn);
  const isSame = chats[0].map((turn, at) => chats.every((chat) => has(chat, turn, at)));
  const start = isSame.indexOf(true);
  return start < 0 ? [0, 0] : [start, isSame.indexOf(false, start)];
}

function marked({ role, content, added: { before, after } }) {
  const whole = readable(content) ?? "";
  if (typeof whole !== "string") return prompt([{ role, content }], LONGEST);
  const own = whole.slice(before.length, whole.length - after.length);
  const shown = own.length > LONGEST ? `${own.slice(0, LONGEST)} …` : own;
  const mark = (words) => words && h("mark", {}, words);
  return captioned(String(role), h("div", { class: "text" }, mark(before), shown, mark(after)));
}

function turnsCard(title, turns) {
  const box = { tabindex: 0, role: "group", "aria-label": title };
  return h("div", { class: "card turns" }, h("strong", {}, title), h("div", box, turns.map(marked)));
}

const turnsOf = ({ messages, added }) => messages?.map((message, at) => ({ ...message, added: added[at] }));
const isOpening = ({ role, content, added }) => role === "assistant" && Boolean(content) && added.before === content;

export function shownPrompts(rows) {
  const chats = rows.map(turnsOf).filter(Boolean);
  const isOpened = chats.length > 0 && chats.every((chat) => isOpening(chat.at(-1)));
  const unopened = (turns) => (isOpened ? turns.slice(0, -1) : turns);
  const [start, end] = sharedTurns(chats.map(unopened));

  function ownTurns(row) {
    if (row.error) return text(row.error, "error");
    if (!row.messages) return prompt(null);
    const turns = unopened(turnsOf(row));
    const gap = start > 0 && captioned("(the shared turns)");
    return [turns.slice(0, start).map(marked), gap, turns.slice(end).map(marked)];
  }

  const hasMarks = chats.flat().some(({ added }) => added.before || added.after);
  const sharedTitle = start > 0 ? "Every row below has these shared turns" : "Every row below starts with";
  const openingTitle = "Every answer opens with these words, and the model goes on from them";
  const cells = rows.map((row) => [row.row, ownTurns(row)]);
  return [
    hasMarks && small(h("span", { class: "added" }, "Marked text"), " is what Headrace adds to your prompt."),
    end > start && turnsCard(sharedTitle, chats[0].slice(start, end)),
    table("rows", ["Row", "Prompt"], cells),
    isOpened && turnsCard(openingTitle, chats[0].slice(-1)),
  ];
}
