// What has been typed in a form. Back and a reload find it in the history's entry, and a link finds it by its name.

import { recall, remember } from "./address.js";
import { keep, kept } from "./kept.js";

export class Draft {
  #name;

  constructor(name) {
    this.#name = `draft ${name}`;
  }

  // `isWanted` says whether a draft from another history entry suits this one.
  load(isWanted = () => true) {
    const other = kept(this.#name);
    const found = recall("draft") ?? (other && isWanted(other) ? other : undefined);
    if (found) remember("draft", found);
    return found;
  }

  save(draft) {
    remember("draft", draft);
    keep(this.#name, draft);
  }

  // Once its job exists, a link opens the form afresh. Back still finds the draft.
  release() {
    keep(this.#name, undefined);
  }
}
