// Signing in and out, and keeping this tab in step with the service and with the other tabs.

import { poll } from "../base/polling.js";
import { actAs, call, get } from "../base/service.js";
import { close, currentLogin, end, isSame, onChangeElsewhere, openFor } from "./login.js";

// Many views make no request once they are drawn, and would otherwise stay on show after their session ends.
const CHECK_MS = 15_000;
const SIGN_OUT_SECONDS = 15;

// The login that this tab shows. While the tab is checking who is signed in, this is null and the tab is blank.
let shown = null;
let asking = new AbortController();
let redraw;

export const shownLogin = () => shown;

function show(next, problem) {
  dispatchEvent(new Event("sessionchange"));
  asking.abort();
  actAs(next?.isOpen ? next.owner : null);
  shown = next;
  redraw(problem);
}

function follow(problem) {
  if (!isSame(shown, currentLogin())) show(currentLogin(), problem);
}

async function check(problem) {
  const before = currentLogin();
  const { owner } = await get("session");
  // If the login changed during the request, another tab has had a later reply.
  if (isSame(before, currentLogin())) (owner ? openFor : close)(owner);
  follow(problem);
  return false;
}

// A failure is ignored, since the next check will try again.
const checkQuietly = () => shown && check().catch(() => null);

function recheck(problem) {
  show(null);
  asking = new AbortController();
  const onRefusal = (error) => show({ ...currentLogin(), isOpen: false }, error.message);
  poll(asking.signal, () => check(problem), onRefusal);
}

export async function signIn(credentials) {
  const { owner } = await call("POST", "session", credentials, { isLasting: true });
  openFor(owner);
  follow();
}

export function signInByLink(token) {
  show(null);
  // A used link does no harm in a browser that is signed in.
  signIn({ token }).catch((error) => recheck(error.message));
}

export async function signOut() {
  await call("DELETE", "session", undefined, { isLasting: true, seconds: SIGN_OUT_SECONDS }).catch((error) => {
    throw new Error(`Signing out failed, so this browser may still be signed in. ${error.message}`);
  });
  end();
  follow();
}

// `onChange` draws the tab afresh. It is given what went wrong with signing in, if anything did.
export function keepSession(onChange) {
  redraw = onChange;
  onChangeElsewhere(() => {
    follow();
    // The other tab's reply may be older than a sign-in that has just happened.
    checkQuietly();
  });
  addEventListener("signedout", () => recheck());
  // Back can bring a page out of the browser's cache just as it was left.
  addEventListener("pagehide", () => show(null));
  addEventListener("pageshow", ({ persisted }) => persisted && recheck());
  document.addEventListener("visibilitychange", () => document.hidden || checkQuietly());
  setInterval(() => shown?.isOpen && checkQuietly(), CHECK_MS);
  recheck();
}
