// Whose the browser is, as all its tabs know it. A tenure lasts until a sign-out, or until another owner signs in.
// It outlasts a session that only expires, and is closed meanwhile.

const NAME = "headrace-tenure";
// It stands in where the browser stores nothing for a page.
let ownCopy = { number: 0, owner: null, isOpen: false };

export function tenure() {
  try {
    return JSON.parse(localStorage.getItem(NAME)) ?? ownCopy;
  } catch {
    return ownCopy;
  }
}

function note(owner, isOpen) {
  const last = tenure();
  // Counted and not drawn, so that tabs which learn of an owner together agree.
  ownCopy = { number: last.number + (owner === last.owner ? 0 : 1), owner, isOpen };
  try {
    localStorage.setItem(NAME, JSON.stringify(ownCopy));
  } catch {
    // Other tabs then learn it from the service.
  }
}

export const openFor = (owner) => note(owner, true);
export const close = () => note(tenure().owner, false);
export const end = () => note(null, false);

export const stampOf = ({ number, owner }) => `${number} ${owner}`;
export const isSame = (one, other) => JSON.stringify(one) === JSON.stringify(other);
export const onChangeElsewhere = (work) => addEventListener("storage", ({ key }) => key === NAME && work());
