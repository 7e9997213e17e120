// Pieces that several views share.

import { h, update } from "./dom.js";
import { count, duration } from "./words.js";

const PHASES = { validating: "planning", in_progress: "running", finalizing: "assembling" };
const LONGEST_SHOWN = 1500;

export function ago(time) {
  const seconds = Math.max(Date.now() / 1000 - time, 0);
  const title = new Date(time * 1000).toLocaleString();
  return h("time", { title }, seconds < 5 ? "just now" : `${duration(seconds)} ago`);
}

export const badge = (state) => h("span", { class: `badge ${state}` }, PHASES[state] ?? state);
export const jobBadge = (job) => badge(job.status === "in_progress" && job.waiting_code ? "waiting" : job.status);
export const jobLink = (id, label = id) => h("a", { href: `#/jobs/${id}` }, label);
export const inputLink = (input) => (/^(job|batch|msgbatch)_\w+$/.test(input) ? jobLink(input) : input);
export const notice = (kind, ...text) => h("p", { class: `notice ${kind}`, role: kind === "bad" && "alert" }, text);
export const warnings = (texts) => texts.map((warning) => notice("warn", warning));
export const showError = (parent) => (error) => update(parent, notice("bad", error.message));
export const small = (...text) => h("small", {}, text);
export const empty = (title, ...text) => h("div", { class: "empty" }, h("h2", {}, title), h("p", {}, text));
export const heading = (title, ...beside) => h("div", { class: "title" }, h("h1", {}, title), beside);

export const showMissing = (view, what) => (error) => {
  const back = h("a", { href: "#/" }, "Back to the jobs");
  view.replaceChildren(empty(`This ${what} cannot be shown`, error.message, " ", back));
};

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
  return h("table", { class: kind }, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, body));
}

// Entries with no value are left out.
export function terms(entries) {
  const known = entries.filter(([, value]) => value);
  const pairs = known.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]);
  return h("dl", { class: "details" }, pairs);
}

// `next` is the cursor of the page after this one, if there is one.
export function pager(cursors, next, turnTo, [back, on]) {
  if (!cursors.length && !next) return null;
  return [
    h("button", { disabled: !cursors.length, onclick: () => turnTo(cursors.slice(0, -1)) }, back),
    h("button", { disabled: !next, onclick: () => turnTo([...cursors, next]) }, on),
  ];
}

export function text(value, kind = "", longest = LONGEST_SHOWN) {
  const whole = typeof value === "string" ? value : JSON.stringify(value);
  const left = whole.length - longest;
  const more = left > 0 && small(` … ${count(left)} more characters`);
  return h("div", { class: `text ${kind}` }, whole.slice(0, longest), more);
}

// A button that takes no second press while its work runs, and shows what goes wrong.
export function action(label, kind, problem, work) {
  async function onclick({ currentTarget: button }) {
    // `disabled` would take the keyboard's focus off the button.
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    update(problem);
    await work().catch(showError(problem));
    button.ariaBusy = null;
  }
  return h("button", { class: kind, onclick }, label);
}
