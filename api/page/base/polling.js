// Polling that goes on through an outage, and stops when it is not needed.

import { get, Refusal } from "./service.js";

const POLL_MS = 2000;

// The banner stands for as long as some poll of the open view is still trying.
const outages = new Map();

function noteOutage(poller, error) {
  if (error?.passing) outages.set(poller, error.message);
  else outages.delete(poller);
  const [reason] = outages.values();
  const banner = document.getElementById("offline");
  const words = reason ? `${reason} Trying again…` : "";
  if (banner.textContent !== words) banner.textContent = words;
  banner.hidden = !reason;
}

// Calls `refresh` until it returns false or the view is left. A number that it returns is the next pause, in ms.
// The function returned refreshes at once.
export function poll(signal, refresh, onRefusal) {
  let timer;
  let latest = 0;

  async function turn() {
    clearTimeout(timer);
    if (signal.aborted) return;
    const mine = ++latest;
    const isCurrent = () => mine === latest && !signal.aborted;
    let again;
    let fault;
    try {
      again = await refresh(isCurrent);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      [again, fault] = [error.passing, error];
    }
    if (!isCurrent()) return;
    noteOutage(turn, fault);
    if (again !== false) turnLater(typeof again === "number" ? again : POLL_MS);
    else if (fault) onRefusal(fault);
  }

  function turnLater(pause) {
    timer = setTimeout(() => (document.hidden && !signal.aborted ? turnLater(POLL_MS) : turn()), pause);
  }

  signal.addEventListener("abort", () => noteOutage(turn, null));
  turn();
  return turn;
}

// What `work` gives, through any outage. It never comes if the view is left.
export function patiently(signal, work, onRefusal) {
  return new Promise((resolve) => {
    async function load(isCurrent) {
      const result = await work();
      if (isCurrent()) resolve(result);
      return false;
    }
    poll(signal, load, onRefusal);
  });
}

export const eventually = (signal, path, onRefusal, seconds) => patiently(signal, () => get(path, seconds), onRefusal);

// Whether the service came back from an outage while that was still `isWanted`.
export async function cameBack(isWanted) {
  while (isWanted()) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    if (await get("healthz").catch(() => null)) return isWanted();
  }
  return false;
}
