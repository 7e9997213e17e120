// Choosing a view, from the address and from who is signed in.

import { action } from "./base/actions.js";
import { address, claimEntry, coverEntry, dropOthersEntry } from "./base/address.js";
import { h, update } from "./base/dom.js";
import { dropOthersNotes } from "./base/kept.js";
import { empty } from "./base/parts.js";
import { showJob } from "./job/job.js";
import { showRow } from "./job/row.js";
import { showComparison } from "./judging/comparison.js";
import { showOpponents } from "./judging/opponent.js";
import { showReview } from "./judging/review.js";
import { showChange } from "./launching/change.js";
import { showNewJob } from "./launching/new.js";
import { showRetry } from "./launching/retry.js";
import { showJobs } from "./overview/jobs.js";
import { showUsage } from "./overview/usage.js";
import { showWebhooks } from "./overview/webhooks.js";
import { showWorkers } from "./overview/workers.js";
import { currentLogin, stampOf } from "./session/login.js";
import { keepSession, shownLogin, signInByLink, signOut } from "./session/session.js";
import { showSignIn } from "./session/signin.js";

// Each view has its path, its title, and the menu link that it belongs under. What the path captures goes to `show`.
const VIEWS = [
  { path: /^\/?$/, title: "Jobs", section: "#/", show: showJobs },
  { path: /^\/jobs\/(\w+)$/, title: "Job", section: "#/", show: showJob },
  { path: /^\/jobs\/(\w+)\/retry$/, title: "Retry", section: "#/", show: showRetry },
  { path: /^\/jobs\/(\w+)\/rows\/(\w+)$/, title: "Row", section: "#/", show: showRow },
  { path: /^\/jobs\/(\w+)\/change$/, title: "Change", section: "#/", show: showChange },
  { path: /^\/jobs\/(\w+)\/review$/, title: "Review", section: "#/", show: showReview },
  { path: /^\/jobs\/(\w+)\/compare$/, title: "Compare", section: "#/", show: showOpponents },
  { path: /^\/jobs\/(\w+)\/compare\/(\w+)$/, title: "Comparison", section: "#/", show: showComparison },
  { path: /^\/new$/, title: "New job", section: "#/new", show: showNewJob },
  { path: /^\/workers$/, title: "Workers", section: "#/workers", show: showWorkers },
  { path: /^\/usage$/, title: "Usage", section: "#/usage", show: showUsage },
  { path: /^\/webhooks$/, title: "Webhooks", section: "#/webhooks", show: showWebhooks },
];
const showNotFound = (view) => view.append(empty("There is no such page", h("a", { href: "#/" }, "Back to the jobs")));
const NOT_FOUND = { path: /^/, title: "Not found", show: showNotFound };

const main = document.querySelector("main");
const nav = document.querySelector("nav");
const signOutProblem = document.getElementById("sign-out-problem");
let leave = new AbortController();

function open(title, signedIn) {
  leave.abort();
  leave = new AbortController();
  document.title = title ? `${title} · Headrace` : "Headrace";
  nav.hidden = !signedIn;
  const view = h("div");
  main.replaceChildren(view);
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
  return view;
}

function showView() {
  const { path } = address();
  const found = VIEWS.find((view) => view.path.test(path)) ?? NOT_FOUND;
  const [, ...ids] = path.match(found.path);
  for (const link of nav.querySelectorAll("a")) link.ariaCurrent = link.hash === found.section ? "page" : null;
  found.show(open(found.title, true), leave.signal, ...ids);
}

function draw(problem) {
  const shown = shownLogin();
  const stamp = stampOf(shown ?? currentLogin());
  dropOthersEntry(stamp);
  dropOthersNotes(stamp);
  if (!shown) {
    open("", false);
  } else if (shown.isOpen) {
    claimEntry(stamp);
    showView();
  } else {
    coverEntry();
    showSignIn(open("Sign in", false), problem);
  }
}

function onSessionChange(problem) {
  update(signOutProblem);
  draw(problem);
}

function takeLink() {
  const token = location.hash.match(/^#signin=(.+)/)?.[1];
  if (!token) return false;
  // The open view is left first, so that it stores nothing in the link's history entry.
  leave.abort();
  history.replaceState(null, "", "#/");
  signInByLink(token);
  return true;
}

nav.append(action("Sign out", "quiet", signOutProblem, signOut));
// A link to the view that is open would empty its entry in the history, where a form's draft is.
nav.addEventListener("click", (event) => event.target.hash === location.hash && event.preventDefault());
// Not `hashchange`, since entries that are covered or dropped all have one address.
addEventListener("popstate", () => takeLink() || draw());
history.scrollRestoration = "manual";
// A file dropped beside the drop zone would otherwise replace the page.
const ignoreFiles = (event) => event.dataTransfer.types.includes("Files") && event.preventDefault();
addEventListener("dragover", ignoreFiles);
addEventListener("drop", ignoreFiles);
keepSession(onSessionChange);
takeLink();
