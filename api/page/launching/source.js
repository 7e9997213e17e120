// Choosing a job's input: a file to upload, or something that the service finds itself.

import { h, update } from "../base/dom.js";
import { field, line } from "../base/form.js";
import { progressBar, showError, small } from "../base/parts.js";
import { eventually, upload } from "../base/service.js";
import { plural } from "../base/words.js";

const FORMATS = "CSV, TSV, JSONL, JSON, Parquet, Arrow, xlsx, a zip of them, or an OpenAI batch";
const ADDRESS = line("Input", "A job's id, for its results; s3://bucket/prefix/; or hf://datasets/OWNER/NAME.");

// A source has its `input`, a `title`, and the `kind` that the service takes it for.
export const addressed = (input) => ({ input, title: input, kind: "table" });

// `onChoice` hears of each source, and of null while there is none.
export function sourceChooser(signal, first, onChoice) {
  const state = h("span", {}, h("strong", {}, "Drop a file here, or choose one"), small(FORMATS));
  const problem = h("div");
  let leave = new AbortController();

  const say = (title, note) => update(state, h("strong", {}, title), note);

  function show({ title, bytes }) {
    const size = bytes === undefined ? "" : `${plural(bytes, "byte")}. `;
    say(title, small(`${size}Drop or choose a file to replace it. Your settings stay.`));
  }

  function begin() {
    leave.abort();
    leave = new AbortController();
    update(problem);
    return AbortSignal.any([signal, leave.signal]);
  }

  function choose(source) {
    show(source);
    onChoice(source);
  }

  async function take(file) {
    if (!file) return;
    const left = begin();
    const onShare = (share) => say(file.name, progressBar({ total: 1, completed: share }, "Upload"));
    function refused(error) {
      say(file.name, small("Not uploaded. Choose it again, or another."));
      showError(problem)(error);
    }
    onChoice(null);
    onShare(0);
    try {
      const { id, bytes } = await upload(file, onShare, left);
      const found = await eventually(left, `v1/files/${id}/kind`, refused);
      choose({ input: id, title: file.name, bytes, ...found });
    } catch (error) {
      if (!left.aborted) refused(error);
    }
  }

  function onchange() {
    take(picker.files[0]);
    // A browser fires no event if the same name is chosen again, as it is after a file has been corrected.
    picker.value = "";
  }

  function onsubmit(event) {
    event.preventDefault();
    begin();
    choose(addressed(address.value.trim()));
  }

  const picker = h("input", { type: "file", onchange });
  const zone = h("label", { class: "drop", ondrop: (event) => take(event.dataTransfer.files[0]) }, picker, state);
  const address = h("input", { required: true, pattern: ".*\\S.*", spellcheck: "false" });
  const form = h("form", { class: "address", onsubmit }, field(ADDRESS, address), h("button", {}, "Use it"));
  if (first) show(first);
  return h("div", { class: "source" }, zone, problem, h("details", {}, h("summary", {}, "Or name an input"), form));
}
