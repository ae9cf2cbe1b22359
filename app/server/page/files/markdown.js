// Shows Markdown that grows. The blocks are parsed afresh each time, which is cheap, so the result cannot depend on how
// the text was split. Only what differs touches the DOM, so a selection or a scrolled block of code stays put.
//
// Tags and attribute names come from the parsers' own literals, and a model's words only ever reach text nodes.
import { parseBlocks } from "./blocks.js";
import { copy } from "./dom.js";
import { parseInline } from "./inline.js";

function create(node) {
  if (typeof node === "string") return document.createTextNode(node);
  const element = document.createElement(node.tag);
  for (const [name, value] of Object.entries(node.attributes ?? {})) element.setAttribute(name, value);
  return patch(element, {}, node);
}

function isAlike(old, node) {
  if (typeof old === "string" || typeof node === "string") return typeof old === typeof node;
  return old.tag === node.tag && JSON.stringify(old.attributes) === JSON.stringify(node.attributes);
}

function patchText(target, old, text) {
  if (text === old) return;
  if (text.startsWith(old)) target.appendData(text.slice(old.length));
  else target.data = text;
}

// Makes an element that shows `old` show `node`. Each node remembers its children's DOM, in `shown`.
function patch(element, old, node) {
  if (node.source !== undefined && node.source === old.source) {
    Object.assign(node, old);
    return element;
  }
  node.children ??= node.source ? parseInline(node.source) : [];
  const { children: before = [], shown = [] } = old;
  for (const extra of shown.slice(node.children.length)) extra.remove();
  node.shown = node.children.map((child, i) => {
    if (i >= shown.length) return element.appendChild(create(child));
    if (!isAlike(before[i], child)) {
      const made = create(child);
      shown[i].replaceWith(made);
      return made;
    }
    (typeof child === "string" ? patchText : patch)(shown[i], before[i], child);
    return shown[i];
  });
  return element;
}

export class MarkdownView {
  #element;
  #text = "";
  #tree = {};

  constructor(element) {
    this.#element = element;
    element.addEventListener("click", ({ target }) => {
      if (target.matches(".copy-code")) copy(target, target.closest(".code").querySelector("code").textContent);
    });
  }

  show(text) {
    if (text === this.#text) return;
    const tree = { children: parseBlocks(text) };
    patch(this.#element, this.#tree, tree);
    [this.#text, this.#tree] = [text, tree];
  }
}
