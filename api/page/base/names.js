// Jobs and files by their names, where the api gives only their ids.

import { h } from "./dom.js";
import { get } from "./service.js";

const ID = /\b((?:job_|batch_|msgbatch_|file-)[0-9a-f]{30}(?:\/review)?)\b/g;
const MOST_AT_ONCE = 30;
const names = new Map();
const deleted = new Set();

addEventListener("sessionchange", () => {
  names.clear();
  deleted.clear();
});

const isFile = (id) => id.startsWith("file-");
const bare = (id) => id.split("/")[0];

export const nameOf = (id) => names.get(id) ?? id;
export const isDeleted = (id) => typeof id === "string" && deleted.has(bare(id));
export const jobLink = (id, label = nameOf(id)) => h("a", { href: `#/jobs/${id}` }, label);
export const namedJobLink = ({ id, name }) => jobLink(id, name || id);

async function learn(id) {
  try {
    const found = await get(`v1/${isFile(id) ? "files" : "jobs"}/${id}`);
    names.set(id, found.name || found.filename || id);
  } catch (error) {
    // After any other failure the id is shown, and its name is asked for again.
    if (error.status === 404) deleted.add(id);
  }
}

// Looks up every id that the values mention, for `withNames` and `nameOf`.
export async function learnNames(...values) {
  const ids = new Set((JSON.stringify(values).match(ID) ?? []).map(bare));
  const unknown = [...ids].filter((id) => !names.has(id) && !deleted.has(id));
  await Promise.all(unknown.slice(0, MOST_AT_ONCE).map(learn));
}

function mention(id) {
  if (id !== bare(id)) return ["the review of ", mention(bare(id))];
  if (deleted.has(id)) return isFile(id) ? "a file that is no longer stored" : "a deleted job";
  return isFile(id) ? nameOf(id) : jobLink(id);
}

// The text, with a name in place of each id.
export const withNames = (text) => text?.split(ID).map((piece, index) => (index % 2 ? mention(piece) : piece));
