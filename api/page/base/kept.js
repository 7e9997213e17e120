// Notes that outlive a history entry. They last as long as the tab does, and as long as its login.

const NAME = "headrace-kept";
// This copy is used where the browser lets a page store nothing.
let notes = {};

function save(next) {
  notes = next;
  try {
    sessionStorage.removeItem(NAME);
    sessionStorage.setItem(NAME, JSON.stringify(notes));
  } catch {
    // The notes then last until a reload.
  }
}

try {
  notes = JSON.parse(sessionStorage.getItem(NAME)) ?? {};
} catch {
  // There is nothing to restore.
}

export const kept = (name) => notes[name];
export const keep = (name, value) => save({ ...notes, [name]: value });

export function dropOthersNotes(stamp) {
  if (notes.stamp !== stamp) save({ stamp });
}
