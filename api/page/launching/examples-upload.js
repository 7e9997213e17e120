// Uploading a table of examples. Its id goes into the form's field, where an address may be typed instead.

import { showError } from "../base/actions.js";
import { h, update } from "../base/dom.js";
import { buttonRow, progressBar, small } from "../base/parts.js";
import { upload } from "../base/service.js";

export function examplesUpload(signal, input) {
  const state = h("div");
  let leave = new AbortController();
  let isUploading = false;

  function forget() {
    leave.abort();
    leave = new AbortController();
    isUploading = false;
    update(state);
  }

  async function take(file) {
    if (!file) return;
    forget();
    const left = AbortSignal.any([signal, leave.signal]);
    const onShare = (share) => update(state, small(file.name), progressBar({ total: 1, completed: share }, "Upload"));
    isUploading = true;
    onShare(0);
    try {
      input.value = (await upload({ files: [{ file, path: file.name }] }, onShare, left)).id;
      input.dispatchEvent(new Event("input", { bubbles: true }));
      update(state, small(`Uploaded ${file.name}.`));
    } catch (error) {
      if (left.aborted) return;
      isUploading = false;
      showError(state)(error);
    }
  }

  function onchange() {
    take(picker.files[0]);
    // A browser fires no event if the same name is chosen again, as it is after a file has been corrected.
    picker.value = "";
  }

  // A job that was launched meanwhile would silently lack its examples.
  function checkIsDone() {
    if (isUploading) throw new Error("Wait for the upload of the examples.");
  }

  const picker = h("input", { type: "file", onchange });
  const button = h("button", { onclick: () => picker.click() }, "Upload examples");
  // Whatever is put in the field replaces an upload, finished or not.
  input.addEventListener("input", forget);
  return { element: [buttonRow(button), state], checkIsDone };
}
