// Signing in, and choosing a view from the address.

import { address } from "./address.js";
import { h } from "./dom.js";
import { field } from "./form.js";
import { showJob } from "./job.js";
import { showJobs } from "./jobs.js";
import { showNewJob } from "./new.js";
import { empty, notice, showError } from "./parts.js";
import { showRetry } from "./retry.js";
import { showRow } from "./row.js";
import { call } from "./service.js";
import { showWorkers } from "./workers.js";

// Each has its path, its title, and the link that it belongs under. What the path captures goes to `show`.
const VIEWS = [
  { path: /^\/?$/, title: "Jobs", section: "#/", show: showJobs },
  { path: /^\/jobs\/(\w+)$/, title: "Job", section: "#/", show: showJob },
  { path: /^\/jobs\/(\w+)\/retry$/, title: "Retry", section: "#/", show: showRetry },
  { path: /^\/jobs\/(\w+)\/rows\/(\w+)$/, title: "Row", section: "#/", show: showRow },
  { path: /^\/new$/, title: "New job", section: "#/new", show: showNewJob },
  { path: /^\/workers$/, title: "Workers", section: "#/workers", show: showWorkers },
];
const showNotFound = (view) => view.append(empty("There is no such page", h("a", { href: "#/" }, "Back to the jobs")));
const NOT_FOUND = { path: /^/, title: "Not found", show: showNotFound };

const main = document.querySelector("main");
const nav = document.querySelector("nav");
let leave = new AbortController();

function open(title, signedIn) {
  leave.abort();
  leave = new AbortController();
  document.title = `${title} · Headrace`;
  nav.hidden = !signedIn;
  const view = h("div");
  main.replaceChildren(view);
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
  return view;
}

function showSignIn(message) {
  const key = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const problem = h("div", {}, message && notice("bad", message));
  async function onsubmit(event) {
    event.preventDefault();
    await call("POST", "session", { key: key.value }).then(route, showError(problem));
  }
  const hint = "It is HEADRACE_API_KEY in the service's env file, or one that your operator made for you.";
  const submit = h("button", { class: "primary" }, "Sign in");
  const parts = [h("h1", {}, "Sign in"), field({ label: "API key", hint }, key), problem, submit];
  open("Sign in", false).append(h("form", { class: "card sign-in", onsubmit }, parts));
  key.focus();
}

async function route() {
  const token = location.hash.match(/^#signin=(.+)/)?.[1];
  if (token) {
    history.replaceState(null, "", "#/");
    try {
      await call("POST", "session", { token });
    } catch (error) {
      // A used link does no harm in a browser that is signed in.
      const reply = await fetch("v1/models").catch(() => null);
      if (!reply?.ok) return showSignIn(error.message);
    }
  }
  const { path } = address();
  const found = VIEWS.find((view) => view.path.test(path)) ?? NOT_FOUND;
  const [, ...ids] = path.match(found.path);
  for (const link of nav.querySelectorAll("a")) link.ariaCurrent = link.hash === found.section ? "page" : null;
  found.show(open(found.title, true), leave.signal, ...ids);
}

document.getElementById("sign-out").onclick = () => call("DELETE", "session").then(() => showSignIn());
addEventListener("signedout", () => nav.hidden || showSignIn());
// A link to the view that is open would empty its entry in the history, where a form's draft is.
nav.addEventListener("click", (event) => event.target.hash === location.hash && event.preventDefault());
addEventListener("hashchange", route);
history.scrollRestoration = "manual";
// A file dropped beside the drop zone would otherwise replace the page.
const ignoreFiles = (event) => event.dataTransfer.types.includes("Files") && event.preventDefault();
addEventListener("dragover", ignoreFiles);
addEventListener("drop", ignoreFiles);
route();
