// A new job, from nothing or from the input that the address names.

import { showError } from "../base/actions.js";
import { address } from "../base/address.js";
import { Draft } from "../base/drafts.js";
import { heading } from "../base/parts.js";
import { patiently } from "../base/polling.js";
import { loadOptions } from "../options/fields.js";
import { showEditor } from "./editor.js";
import { sourceAt } from "./source.js";

export async function showNewJob(view, signal) {
  const { input } = address().params;
  const draft = new Draft("new");
  const found = draft.load(({ source }) => !input || source?.input === input);

  async function afresh() {
    const source = input ? await patiently(signal, () => sourceAt(input), showError(view)) : null;
    return { source, values: { runAs: source?.kind ?? "table", endpoint: source?.endpoint } };
  }

  view.append(heading("New job"));
  showEditor(view, signal, await loadOptions(signal, showError(view)), { draft, found, afresh });
}
