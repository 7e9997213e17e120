// The form that signs in.

import { showError } from "../base/actions.js";
import { h } from "../base/dom.js";
import { field } from "../base/form.js";
import { notice } from "../base/parts.js";
import { signIn } from "./session.js";

const KEY = {
  label: "API key",
  hint: "It is HEADRACE_API_KEY in the service's env file, or one that your operator made for you.",
};

export function showSignIn(view, message) {
  const key = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const problem = h("div", {}, message && notice("bad", message));
  function onsubmit(event) {
    event.preventDefault();
    signIn({ key: key.value }).catch(showError(problem));
  }
  const parts = [h("h1", {}, "Sign in"), field(KEY, key), problem, h("button", { class: "primary" }, "Sign in")];
  view.append(h("form", { class: "card sign-in", onsubmit }, parts));
  key.focus();
}
