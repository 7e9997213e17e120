// Signing in and out, and keeping this tab in step with the service and with the other tabs.

import { actAs, call, get, poll } from "./service.js";
import { close, end, isSame, onChangeElsewhere, openFor, tenure } from "./tenure.js";

// Many views ask for nothing once they are drawn, and would outlast their session.
const CHECK_MS = 15_000;
const SIGN_OUT_SECONDS = 15;

// The tenure that this tab shows. It is null, and the tab is blank, while that is in doubt.
let shown = null;
let asking = new AbortController();
let redraw;

export const shownTenure = () => shown;

function show(next, problem) {
  dispatchEvent(new Event("sessionchange"));
  asking.abort();
  actAs(next?.isOpen ? next.owner : null);
  shown = next;
  redraw(problem);
}

function follow(problem) {
  if (!isSame(shown, tenure())) show(tenure(), problem);
}

async function check(problem) {
  const before = tenure();
  const { owner } = await get("session");
  // Otherwise another tab has had later news.
  if (isSame(before, tenure())) (owner ? openFor : close)(owner);
  follow(problem);
  return false;
}

// What it fails to learn, the next check will.
const checkQuietly = () => shown && check().catch(() => null);

function doubt(problem) {
  show(null);
  asking = new AbortController();
  const onRefusal = (error) => show({ ...tenure(), isOpen: false }, error.message);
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
  signIn({ token }).catch((error) => doubt(error.message));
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
    // That tab's news may have crossed a sign-in.
    checkQuietly();
  });
  addEventListener("signedout", () => doubt());
  // Back can bring a page out of the browser's cache just as it was left.
  addEventListener("pagehide", () => show(null));
  addEventListener("pageshow", ({ persisted }) => persisted && doubt());
  document.addEventListener("visibilitychange", () => document.hidden || checkQuietly());
  setInterval(() => shown?.isOpen && checkQuietly(), CHECK_MS);
  doubt();
}
