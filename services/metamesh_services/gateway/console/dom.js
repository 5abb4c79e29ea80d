// Builds elements and updates them in place. Strings only ever become text nodes, never markup.

const SVG = "http://www.w3.org/2000/svg";
const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit", "onkeydown"];

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function fill(element, children) {
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (name === "key" || HANDLERS.includes(name)) element[name] = value;
      else if (name === "class")
        element.classList.add(
          ...String(value || "")
            .split(" ")
            .filter(Boolean),
        );
      else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
    }
  }
  element.append(...present(children));
  return element;
}

function make(create, selector, children) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  if (classes.length) element.classList.add(...classes);
  return fill(element, children);
}

/** `html("a.button", {href}, "text")`. The attributes are optional, and empty children are skipped. */
export const html = (selector, ...children) => make((tag) => document.createElement(tag), selector, children);

export const svg = (selector, ...children) =>
  make((tag) => document.createElementNS(SVG, tag), selector, children);

function update(node, wanted) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== wanted.data) node.data = wanted.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    // Whether a <details> is open, and how large a box was dragged, are the reader's choice.
    if (!wanted.hasAttribute(name) && name !== "open" && name !== "style") node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  for (const name of HANDLERS) node[name] = wanted[name];
  if (node.nodeName === "INPUT" && wanted.hasAttribute("value") && node !== document.activeElement) {
    node.value = wanted.value;
  }
  // Once a reader has picked an option, the `selected` attribute no longer moves the choice.
  const picked = node.nodeName === "SELECT" ? wanted.value : null;
  updateChildren(node, [...wanted.childNodes]);
  if (picked !== null && node.value !== picked) node.value = picked;
}

function updateChildren(parent, wanted) {
  const identity = (node) => `${node.nodeName} ${node.key ?? ""}`;
  const spare = Map.groupBy([...parent.childNodes], identity);
  const nodes = wanted.map((fresh) => {
    const kept = spare.get(identity(fresh))?.shift();
    if (kept) update(kept, fresh);
    return kept ?? fresh;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let place = parent.firstChild;
  for (const node of nodes) {
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
}

/** A refresh keeps focus, selection and typed text. An element with a `key` follows its data when rows move. */
export function render(parent, ...children) {
  const focused = document.activeElement;
  updateChildren(parent, [...html("div", children).childNodes]);
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
}
