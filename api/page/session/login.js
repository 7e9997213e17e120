// Who is signed in, shared by all of a browser's tabs. A login lasts until a sign-out, or until another owner signs in.
// When a session merely expires, the login is closed but kept, so that the same owner gets their drafts back.

const NAME = "headrace-login";
// This copy is used where the browser lets a page store nothing.
let ownCopy = { number: 0, owner: null, isOpen: false };

export function currentLogin() {
  try {
    return JSON.parse(localStorage.getItem(NAME)) ?? ownCopy;
  } catch {
    return ownCopy;
  }
}

function note(owner, isOpen) {
  const last = currentLogin();
  // The number is a count, and not random, so that two tabs which learn of a new owner at once write the same one.
  ownCopy = { number: last.number + (owner === last.owner ? 0 : 1), owner, isOpen };
  try {
    localStorage.setItem(NAME, JSON.stringify(ownCopy));
  } catch {
    // Other tabs then learn of the login from the service.
  }
}

export const openFor = (owner) => note(owner, true);
export const close = () => note(currentLogin().owner, false);
export const end = () => note(null, false);

export const stampOf = ({ number, owner }) => `${number} ${owner}`;
export const isSame = (one, other) => JSON.stringify(one) === JSON.stringify(other);
export const onChangeElsewhere = (work) => addEventListener("storage", ({ key }) => key === NAME && work());
