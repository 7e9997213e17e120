// Making a job once, however often it is asked for.

import { goTo, recall, remember } from "../base/address.js";
import { call } from "../base/service.js";

// randomUUID is only for pages that come by HTTPS.
const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

// A request keeps its key until its reply has come, through a reload too.
export async function create(path, body) {
  const request = JSON.stringify([path, body]);
  const key = recall("unanswered")?.[request] ?? newKey();
  remember("unanswered", { ...recall("unanswered"), [request]: key });
  const job = await call("POST", path, body, { headers: { "idempotency-key": key } }).catch((error) => {
    if (error.passing) error.message += " Press again: that cannot make a second job.";
    throw error;
  });
  remember("unanswered", { ...recall("unanswered"), [request]: undefined });
  return job;
}

// The promise ends only when the view has been left, so that the button takes no second press meanwhile.
export async function leaveFor(signal, hash, notes) {
  if (signal.aborted) return;
  const left = new Promise((resolve) => signal.addEventListener("abort", resolve));
  goTo(hash, notes);
  await left;
}

export async function launch(signal, path, body, draft) {
  const job = await create(path, body);
  draft?.release();
  await leaveFor(signal, `#/jobs/${job.id}`);
}
