// Calls to the api, and polling that stops when it is not needed.

const POLL_MS = 2000;

class Refusal extends Error {
  constructor(status, body) {
    super(body?.error?.message ?? "The service is not answering.");
    this.status = status;
    this.passing = status === 0 || status === 429 || status >= 500;
  }
}

// JSON that is sent as it was typed. Parsing would reorder keys that are numbers, and round long numbers.
export class Verbatim {
  constructor(json) {
    this.json = json;
  }
}

function asJson(body) {
  const given = Object.entries(body).filter(([, value]) => value !== undefined);
  const pair = ([name, value]) => `"${name}":${value instanceof Verbatim ? value.json : JSON.stringify(value)}`;
  return `{${given.map(pair).join()}}`;
}

let acting = { owner: null, calls: new AbortController() };

// The last owner's calls are dropped, and never return, so that nothing of theirs goes on under the next.
export function actAs(owner) {
  acting.calls.abort();
  acting = { owner, calls: new AbortController() };
}

// Tabs share one cookie. The service refuses a tab that has yet to hear that it is now someone else's.
const pageHeaders = () => ({ "x-headrace-page": "1", "x-headrace-owner": encodeURIComponent(acting.owner ?? "") });
const never = () => new Promise(() => {});

// A call with `isLasting` is not dropped when the owner changes.
export async function call(method, path, body, { headers = {}, seconds = 120, isLasting = false } = {}) {
  const options = { method, headers: { ...pageHeaders(), ...headers }, body: body && asJson(body), cache: "no-store" };
  const dropped = (isLasting ? new AbortController() : acting.calls).signal;
  const signal = AbortSignal.any([dropped, AbortSignal.timeout(seconds * 1000)]);
  const response = await fetch(path, { ...options, signal }).catch(() => null);
  const reply = await response?.json().catch(() => null);
  if (response?.status === 401 && path !== "session" && !dropped.aborted) dispatchEvent(new Event("signedout"));
  if (dropped.aborted) return never();
  if (response?.ok && reply) return reply;
  const refused = response && !response.ok;
  throw new Refusal(refused ? response.status : 0, reply);
}

export const get = (path, seconds = 15) => call("GET", path, undefined, { seconds });

// fetch cannot report an upload's progress.
export function upload(file, onShare, signal) {
  const request = new XMLHttpRequest();
  const form = new FormData();
  form.append("purpose", "batch");
  form.append("file", file);
  request.open("POST", "v1/files");
  request.responseType = "json";
  for (const [name, value] of Object.entries(pageHeaders())) request.setRequestHeader(name, value);
  request.upload.onprogress = (event) => onShare(event.loaded / event.total);
  signal.addEventListener("abort", () => request.abort());
  return new Promise((resolve, reject) => {
    request.onloadend = () => {
      if (request.status === 401) dispatchEvent(new Event("signedout"));
      if (request.status === 200) resolve(request.response);
      else reject(new Refusal(request.status, request.response));
    };
    request.send(form);
  });
}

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

// Calls `refresh` until it returns false or the view is left. The function returned refreshes at once.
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
    if (again !== false) turnLater();
    else if (fault) onRefusal(fault);
  }

  function turnLater() {
    timer = setTimeout(() => (document.hidden && !signal.aborted ? turnLater() : turn()), POLL_MS);
  }

  signal.addEventListener("abort", () => noteOutage(turn, null));
  turn();
  return turn;
}

// The reply to a GET, through any outage. It never comes if the view is left.
export function eventually(signal, path, onRefusal, seconds) {
  return new Promise((resolve) => {
    async function load(isCurrent) {
      const reply = await get(path, seconds);
      if (isCurrent()) resolve(reply);
      return false;
    }
    poll(signal, load, onRefusal);
  });
}
