// The files that were dropped or chosen, as one upload: a single file, or a folder of them.

import { count, plural } from "../base/words.js";

// The service's own limit. A larger folder is refused here, before it is sent.
const MOST_FILES = 100_000;

// The service reads no hidden file, and one such as .env may hold secrets, so they are never sent.
const isHidden = (path) => path.split("/").some((step) => step.startsWith("."));

async function entriesIn(folder) {
  const reader = folder.createReader();
  const entries = [];
  // A browser gives only a hundred at a time.
  for (;;) {
    const more = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (more.length === 0) return entries;
    entries.push(...more);
  }
}

async function collect(entry, files) {
  if (isHidden(entry.name) || files.length > MOST_FILES) return;
  if (entry.isDirectory) {
    for (const inner of await entriesIn(entry)) await collect(inner, files);
  } else {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    files.push({ file, path: entry.fullPath.slice(1) });
  }
}

function asUpload(found) {
  const [first] = found;
  if (found.length === 1 && !first.path.includes("/")) return { title: first.path, files: found };
  const top = first?.path.split("/")[0];
  const isOneFolder = found.every(({ path }) => path.startsWith(`${top}/`));
  const inside = ({ file, path }) => ({ file, path: isOneFolder ? path.slice(top.length + 1) : path });
  const files = found.map(inside).filter(({ path }) => !isHidden(path));
  if (files.length === 0) throw new Error("The folder has no files, or only hidden ones.");
  if (files.length > MOST_FILES) throw new Error(`The folder has more than ${count(MOST_FILES)} files, the limit.`);
  const folder = isOneFolder ? top : plural(files.length, "file");
  return { title: folder, folder, files };
}

export const chosenFiles = (files) =>
  asUpload(files.map((file) => ({ file, path: file.webkitRelativePath || file.name })));

// This must be called during the drop, since the browser empties `transfer` afterwards.
export async function droppedFiles(transfer) {
  const entries = [...transfer.items].map((item) => item.webkitGetAsEntry());
  if (!entries.some((entry) => entry?.isDirectory)) return chosenFiles([...transfer.files]);
  const found = [];
  for (const entry of entries.filter(Boolean)) await collect(entry, found);
  return asUpload(found);
}
