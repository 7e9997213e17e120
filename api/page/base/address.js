// What Back and a reload bring back: the address's parameters, and what is noted in the history's entry.

export function address() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return { path, params: Object.fromEntries(new URLSearchParams(query)) };
}

export const queryOf = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value)).toString();

export function setParams(values) {
  const query = queryOf(values);
  history.replaceState(history.state, "", `#${address().path || "/"}${query && `?${query}`}`);
}

export const recall = (name) => history.state?.[name];
export const remember = (name, value) => history.replaceState({ ...history.state, [name]: value }, "");

// Opens a view, with notes for it to recall.
export function goTo(hash, notes = {}) {
  history.pushState({ ...notes, stamp: recall("stamp") }, "", hash);
  dispatchEvent(new PopStateEvent("popstate"));
}

// A page can change only the history entry that it is on. So each entry is stamped with its login, and checked when it
// is visited. An entry with no state is new, such as a shared link, and goes to whoever signs in.
export function dropOthersEntry(stamp) {
  if (history.state && history.state.stamp !== stamp) history.replaceState(null, "", "#/");
}

export function claimEntry(stamp) {
  const { covered, ...notes } = history.state ?? {};
  history.replaceState({ ...notes, stamp }, "", covered);
}

// While nobody is signed in, the address is out of sight too.
export function coverEntry() {
  if (history.state) history.replaceState({ covered: location.hash || "#/", ...history.state }, "", "#/");
}

// `after` holds the last id of each page before this one.
export const cursorsOf = (params) => params.after?.split(",") ?? [];

// A view is empty when it opens, so the browser cannot scroll it back. The returned function scrolls it, once.
export function keepPlace(signal) {
  let top = recall("top");
  for (const event of ["scrollend", "click"]) {
    addEventListener(event, () => top === undefined && remember("top", scrollY), { signal, capture: true });
  }
  return () => {
    if (top) scrollTo(0, top);
    top = undefined;
  };
}
