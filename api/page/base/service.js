// Calls to the api.

import { asJson } from "./json.js";

// A workbook's first byte comes only when all of it has been written.
export const LONG_SECONDS = 3600;

export class Refusal extends Error {
  constructor(status, body) {
    super(body?.error?.message ?? "The service is not answering.");
    this.status = status;
    this.param = body?.error?.param;
    this.isOutage = status === 0 || status > 500;
    this.passing = this.isOutage || status === 429 || status === 500;
  }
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
const readJson = (response) => response.json();

// A call with `isLasting` is not dropped when the owner changes. `read` takes a good reply from its response.
export async function call(method, path, body, settings = {}) {
  const { headers = {}, seconds = 120, isLasting = false, read = readJson } = settings;
  const options = { method, headers: { ...pageHeaders(), ...headers }, body: body && asJson(body), cache: "no-store" };
  const dropped = (isLasting ? new AbortController() : acting.calls).signal;
  const signal = AbortSignal.any([dropped, AbortSignal.timeout(seconds * 1000)]);
  const response = await fetch(path, { ...options, signal }).catch(() => null);
  const reply = response && (await (response.ok ? read : readJson)(response).catch(() => null));
  if (response?.status === 401 && path !== "session" && !dropped.aborted) dispatchEvent(new Event("signedout"));
  if (dropped.aborted) return never();
  if (response?.ok && reply) return reply;
  const refused = response && !response.ok;
  throw new Refusal(refused ? response.status : 0, reply);
}

export const get = (path, seconds = 15) => call("GET", path, undefined, { seconds });
export const getText = (path) => call("GET", path, undefined, { seconds: 15, read: (response) => response.text() });

// A browser that is refused a download gives no reason, so the page asks first, and drops the body.
export function checkDownload(path) {
  const read = (response) => response.body.cancel().then(() => true);
  return call("GET", path, undefined, { seconds: LONG_SECONDS, read });
}

// `files` has each file with its path. With a `folder` to name them by, the service stores them as one archive.
// fetch cannot report an upload's progress.
export function upload({ files, folder }, onShare, signal) {
  const request = new XMLHttpRequest();
  const form = new FormData();
  form.append("purpose", "batch");
  if (folder) form.append("folder", folder);
  for (const { file, path } of files) form.append("file", file, path);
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
