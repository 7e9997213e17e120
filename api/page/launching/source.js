// Choosing a job's input: files to upload, or something that the service finds itself.

import { showError } from "../base/actions.js";
import { h, update } from "../base/dom.js";
import { field, line } from "../base/form.js";
import { isDeleted, learnNames, nameOf } from "../base/names.js";
import { buttonRow, progressBar, small } from "../base/parts.js";
import { eventually, patiently } from "../base/polling.js";
import { get, upload } from "../base/service.js";
import { plural } from "../base/words.js";
import { chosenFiles, droppedFiles } from "./dropped.js";

const FORMATS = "CSV, TSV, JSONL, JSON, Parquet, Arrow, xlsx, an OpenAI batch, or a folder of tables or documents";
const ADDRESS = line("Input", "A job's id, for its results; s3://bucket/prefix/; or hf://datasets/OWNER/NAME.");

// A source has its `input`, a `title`, and the `kind` that the service takes it for.
export async function sourceAt(input) {
  await learnNames(input);
  // The client and the command line delete their uploads, once the job has its own copy.
  if (isDeleted(input)) return { input: null, title: "The input is no longer stored", kind: "table" };
  const isKnown = nameOf(input) !== input;
  const source = { input, title: nameOf(input), kind: "table" };
  if (!input.startsWith("file-")) return { ...source, isResults: isKnown };
  return isKnown ? { ...source, ...(await get(`v1/files/${input}/kind`)) } : source;
}

function about({ input, bytes, files, isResults }) {
  if (!input) return "The same file will give the same sample.";
  if (isResults) return "This job's results.";
  const size = bytes !== undefined && `${plural(bytes, "byte")}.`;
  return [files && `${plural(files, "file")}, read together as a folder.`, size].filter(Boolean).join(" ");
}

// `onChoice` hears of each source, and of null while there is none.
export function sourceChooser(signal, first, onChoice) {
  const state = h("span", {}, h("strong", {}, "Drop a file here, or choose one"), small(FORMATS));
  const problem = h("div");
  let leave = new AbortController();

  const say = (title, note) => update(state, h("strong", {}, title), note);
  const show = (source) =>
    say(source.title, small(`${about(source)} Drop or choose a file to replace it. Your settings stay.`));

  function begin() {
    leave.abort();
    leave = new AbortController();
    update(problem);
    onChoice(null);
    return AbortSignal.any([signal, leave.signal]);
  }

  function choose(source) {
    show(source);
    onChoice(source);
  }

  async function take(gather) {
    const left = begin();
    let title = "The files";
    const onShare = (share) => say(title, progressBar({ total: 1, completed: share }, "Upload"));
    function refused(error) {
      say(title, small("Not uploaded. Choose it again, or another."));
      showError(problem)(error);
    }
    try {
      onShare(0);
      const chosen = await gather();
      if (left.aborted) return;
      title = chosen.title;
      onShare(0);
      const { id, bytes } = await upload(chosen, onShare, left);
      const found = await eventually(left, `v1/files/${id}/kind`, refused);
      choose({ input: id, title, bytes, files: chosen.folder && chosen.files.length, ...found });
    } catch (error) {
      if (!left.aborted) refused(error);
    }
  }

  function onchange({ target: picker }) {
    const files = [...picker.files];
    // A browser fires no event if the same name is chosen again, as it is after a file has been corrected.
    picker.value = "";
    if (files.length > 0) take(() => chosenFiles(files));
  }

  function ondrop({ dataTransfer }) {
    if (dataTransfer.files.length > 0) take(() => droppedFiles(dataTransfer));
  }

  async function onsubmit(event) {
    event.preventDefault();
    choose(await patiently(begin(), () => sourceAt(address.value.trim()), showError(problem)));
  }

  const zone = h("label", { class: "drop", ondrop }, h("input", { type: "file", multiple: true, onchange }), state);
  const folderPicker = h("input", { type: "file", webkitdirectory: true, onchange });
  const folderButton = h("button", { onclick: () => folderPicker.click() }, "Choose a folder");
  const address = h("input", { required: true, pattern: ".*\\S.*", spellcheck: "false" });
  const form = h("form", { class: "address", onsubmit }, field(ADDRESS, address), h("button", {}, "Use it"));
  const others = h(
    "details",
    {},
    h("summary", {}, "Or name an input, or choose a folder"),
    form,
    buttonRow(folderButton),
  );
  if (first) show(first);
  return h("div", { class: "source" }, zone, problem, others);
}
