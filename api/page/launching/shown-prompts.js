// A preview's prompts. What every row has is shown once.

import { h } from "../base/dom.js";
import { small, table, text } from "../base/parts.js";
import { prompt } from "../job/rows.js";

// This leaves room for the longest instruction that the service adds, and the start of a row after it.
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

function turnsCard(title, turns) {
  const box = { tabindex: 0, role: "group", "aria-label": title };
  return h("div", { class: "card turns" }, h("strong", {}, title), h("div", box, prompt(turns, Infinity)));
}

// With `isOpened`, each row's last message is the opening of its answer.
export function shownPrompts(rows, isOpened) {
  const unopened = (messages) => (isOpened ? messages.slice(0, -1) : messages);
  const chats = rows.map(({ messages }) => messages).filter(Boolean);
  const [start, end] = sharedTurns(chats.map(unopened));

  function ownTurns({ messages, error }) {
    if (error) return text(error, "error");
    if (!messages) return prompt(messages);
    const gap = start > 0 && h("div", { class: "message" }, small("(the shared turns)"));
    return [prompt(messages.slice(0, start), LONGEST), gap, prompt(unopened(messages).slice(end), LONGEST)];
  }

  const sharedTitle = start > 0 ? "Every row below has these shared turns" : "Every row below starts with";
  const openingTitle = "Every answer opens with these words, and the model goes on from them";
  const cells = rows.map((row) => [row.row, ownTurns(row)]);
  return [
    end > start && turnsCard(sharedTitle, chats[0].slice(start, end)),
    table("rows", ["Row", "Prompt"], cells),
    isOpened && chats.length > 0 && turnsCard(openingTitle, chats[0].slice(-1)),
  ];
}
