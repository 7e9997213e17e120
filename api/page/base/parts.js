// Pieces that several views share.

import { h } from "./dom.js";
import { count, duration } from "./words.js";

const LONGEST_SHOWN = 1500;

export function ago(time) {
  const seconds = Math.max(Date.now() / 1000 - time, 0);
  const title = new Date(time * 1000).toLocaleString();
  return h("time", { title }, seconds < 5 ? "just now" : `${duration(seconds)} ago`);
}

export const badge = (tone, words = tone) => h("span", { class: `badge ${tone}` }, words);
export const notice = (kind, ...text) => h("p", { class: `notice ${kind}`, role: kind === "bad" && "alert" }, text);
export const small = (...text) => h("small", {}, text);
export const empty = (title, ...text) => h("div", { class: "empty" }, h("h2", {}, title), h("p", {}, text));
export const heading = (title, ...beside) => h("div", { class: "title" }, h("h1", {}, title), beside);
export const buttonLink = (label, href, kind = "") => h("a", { class: `button ${kind}`, href }, label);
export const buttonRow = (...buttons) => h("div", { class: "actions" }, buttons);
export const tile = (name, value, note) => h("div", {}, h("dt", {}, name), h("dd", {}, value, note && small(note)));
export const countButton = (rows, label, onclick) =>
  h("button", { class: "figure", disabled: !rows, "aria-label": label, onclick }, count(rows));
export const tiles = (...each) => h("dl", { class: "figures" }, each);

export function progressBar({ total, completed, failed = 0 }, label = "Rows") {
  const scale = 100 / (total || 1);
  const aria = {
    role: "progressbar",
    "aria-label": label,
    "aria-valuemax": total,
    "aria-valuenow": completed + failed,
  };
  return h(
    "svg",
    { class: "bar", viewBox: "0 0 100 1", preserveAspectRatio: "none", ...(label ? aria : { "aria-hidden": "true" }) },
    h("path", { class: "done", d: `M0 0h${completed * scale}v1H0z` }),
    h("path", { class: "lost", d: `M${completed * scale} 0h${failed * scale}v1h${-failed * scale}z` }),
  );
}

// On a narrow screen each row becomes a card, and each cell shows its column's name.
export function table(kind, columns, rows) {
  const cell = (content, index) => h("td", { "data-label": columns[index] }, h("div", {}, content));
  const headings = columns.map((name) => h("th", { scope: "col" }, name));
  const body = rows.map((cells) => h("tr", {}, cells.map(cell)));
  return h("table", { class: `list ${kind}` }, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, body));
}

// Entries with no value are left out.
export function terms(entries) {
  const known = entries.filter(([, value]) => value);
  const pairs = known.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]);
  return h("dl", { class: "details" }, pairs);
}

// Brings the start of a list into view, and the keyboard's focus with it. The title needs a tabindex.
export function goToTitle(title) {
  title.focus({ preventScroll: true });
  title.scrollIntoView();
}

// `next` is the cursor of the page after this one, if there is one. A new page is read from its `title` down.
export function pager(title, cursors, next, turnTo, [back, on] = ["Previous", "Next"]) {
  if (!cursors.length && !next) return null;
  const turningTo = (wanted) => () => {
    turnTo(wanted);
    goToTitle(title);
  };
  return [
    h("button", { disabled: !cursors.length, onclick: turningTo(cursors.slice(0, -1)) }, back),
    h("button", { disabled: !next, onclick: turningTo([...cursors, next]) }, on),
  ];
}

export function text(value, kind = "", longest = LONGEST_SHOWN) {
  const whole = typeof value === "string" ? value : JSON.stringify(value);
  const left = whole.length - longest;
  const more = left > 0 && small(` … ${count(left)} more characters`);
  return h("div", { class: `text ${kind}` }, whole.slice(0, longest), more);
}

// A text under a small name, such as a message under its role.
export const captioned = (name, ...content) => h("div", { class: "message" }, small(name), content);
