// Pieces that several views share.

import { h, update } from "./dom.js";

const PHASES = { validating: "planning", in_progress: "running", finalizing: "assembling" };
const LONGEST_SHOWN = 1500;

export const count = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 1 : 0 });
export const percent = (share) => `${count(share * 100)}%`;
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function duration(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${count(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

export function ago(time) {
  const seconds = Math.max(Date.now() / 1000 - time, 0);
  const title = new Date(time * 1000).toLocaleString();
  return h("time", { title }, seconds < 5 ? "just now" : `${duration(seconds)} ago`);
}

export const badge = (state) => h("span", { class: `badge ${state}` }, PHASES[state] ?? state);
export const jobBadge = (job) => badge(job.status === "in_progress" && job.waiting_code ? "waiting" : job.status);
export const notice = (kind, ...text) => h("p", { class: `notice ${kind}`, role: kind === "bad" && "alert" }, text);
export const showError = (parent) => (error) => update(parent, notice("bad", error.message));
export const small = (...text) => h("small", {}, text);
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");
export const empty = (title, ...text) => h("div", { class: "empty" }, h("h2", {}, title), h("p", {}, text));
export const field = (label, input, hint) => h("label", {}, h("span", {}, label), input, hint && small(hint));

export function progressBar({ total, completed, failed }) {
  const scale = 100 / (total || 1);
  const aria = {
    role: "progressbar",
    "aria-label": "Rows",
    "aria-valuemax": total,
    "aria-valuenow": completed + failed,
  };
  return h(
    "svg",
    { class: "bar", viewBox: "0 0 100 1", preserveAspectRatio: "none", ...aria },
    h("path", { class: "done", d: `M0 0h${completed * scale}v1H0z` }),
    h("path", { class: "lost", d: `M${completed * scale} 0h${failed * scale}v1h${-failed * scale}z` }),
  );
}

// On a narrow screen each row becomes a card, and each cell shows its column's name.
export function table(kind, columns, rows) {
  const cell = (content, index) => h("td", { "data-label": columns[index] }, h("div", {}, content));
  const headings = columns.map((name) => h("th", { scope: "col" }, name));
  const body = rows.map((cells) => h("tr", {}, cells.map(cell)));
  return h("table", { class: kind }, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, body));
}

// `cursors` holds the last id of each page before this one.
export function pager(page, cursors, turnTo, [back, on]) {
  if (!cursors.length && !page.has_more) return null;
  return [
    h("button", { disabled: !cursors.length, onclick: () => turnTo(cursors.slice(0, -1)) }, back),
    h("button", { disabled: !page.has_more, onclick: () => turnTo([...cursors, page.last_id]) }, on),
  ];
}

export function text(value, kind = "") {
  const whole = typeof value === "string" ? value : JSON.stringify(value);
  const left = whole.length - LONGEST_SHOWN;
  const more = left > 0 && small(` … ${count(left)} more characters`);
  return h("div", { class: `text ${kind}` }, whole.slice(0, LONGEST_SHOWN), more);
}

function part(item) {
  const image = item?.image_url?.url ?? item?.source?.url ?? item?.source?.media_type;
  return item?.text ?? (image ? `[image ${image}]` : JSON.stringify(item));
}

const readable = (content) => (Array.isArray(content) ? content.map(part).join("\n") : content);

export function prompt(value) {
  if (value == null) return small("None was made.");
  if (!Array.isArray(value) || !value.every((message) => message?.role)) return text(value);
  return value.map(({ role, content }) => {
    const kind = role === "system" ? "brief" : "";
    return h("div", { class: "message" }, small(String(role)), text(readable(content) ?? "", kind));
  });
}

export function detected(found) {
  const parts = Object.entries(found).filter(([name, value]) => value && name !== "quotes");
  const shown = ([name, value]) =>
    `${name.replaceAll("_", " ")} ${name === "separator" ? JSON.stringify(value) : [value].flat().join(", ")}`;
  return parts.map(shown).join(" · ");
}
