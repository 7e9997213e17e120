// Building and updating elements. Strings only ever become text nodes, so users' text cannot become markup.

const SVG_TAGS = new Set(["svg", "path", "line"]);

export function h(tag, attributes = {}, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

// The user sets these, by opening a section or by pressing a button.
const USERS_OWN = ["open", "aria-busy"];

function copyAttributes(from, to) {
  const isGone = (name) => !from.hasAttribute(name) && !USERS_OWN.includes(name);
  for (const name of to.getAttributeNames().filter(isGone)) to.removeAttribute(name);
  for (const { name, value } of from.attributes) if (to.getAttribute(name) !== value) to.setAttribute(name, value);
}

// Changes only what differs, so that focus, selection and scrolling survive a poll.
export function update(parent, ...children) {
  const wanted = [...h("div", {}, children).childNodes];
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (node.nodeType === Node.TEXT_NODE) {
      if (old.data !== node.data) old.data = node.data;
    } else {
      copyAttributes(node, old);
      old.onclick = node.onclick;
      update(old, [...node.childNodes]);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}
