// Buttons and links that call the service, and what they show when that fails.

import { h, update } from "./dom.js";
import { empty, notice } from "./parts.js";
import { cameBack } from "./polling.js";
import { checkDownload } from "./service.js";

export const showError = (parent) => async (error) => {
  update(parent, notice("bad", error.message));
  const isShown = () => parent.isConnected && parent.textContent === error.message;
  if (error.isOutage && (await cameBack(isShown))) {
    update(
      parent,
      h("p", { class: "notice plain", role: "alert" }, "The service was not answering. It is back, so try again."),
    );
  }
};

export const showMissing = (view, what) => (error) => {
  const back = h("a", { href: "#/" }, "Back to the jobs");
  view.replaceChildren(empty(`This ${what} cannot be shown`, error.message, " ", back));
};

// A handler that takes no second press while its work runs, and shows in `problem` what goes wrong.
function once(problem, work) {
  return async (event) => {
    const pressed = event.currentTarget;
    event.preventDefault();
    // `disabled` would take the keyboard's focus off the button.
    if (pressed.ariaBusy) return;
    pressed.ariaBusy = "true";
    update(problem);
    await work().catch((error) => void showError(problem)(error));
    pressed.ariaBusy = null;
  };
}

export const action = (label, kind, problem, work) => h("button", { class: kind, onclick: once(problem, work) }, label);

export function asking(label, question, problem, work) {
  return action(label, "danger", problem, async () => confirm(question) && work());
}

export function download(label, path, problem) {
  async function save() {
    await checkDownload(path).catch((error) => {
      error.message = `The download failed. ${error.message}`;
      throw error;
    });
    h("a", { href: path, download: "" }).click();
  }
  return h("a", { class: "button", href: path, download: "", onclick: once(problem, save) }, `↓ ${label}`);
}

// A link for each format of a table. `path` may have a query already.
export function downloads(path, problem) {
  const formatted = (format) => `${path}${path.includes("?") ? "&" : "?"}format=${format.toLowerCase()}`;
  return ["JSONL", "CSV", "Parquet", "xlsx"].map((format) => download(format, formatted(format), problem));
}
