// Updates the page in place, so that focus, scrolling, hovering and selected text survive a refresh.
import { present } from "./dom.js";

const keyOf = (node) => node.dataset?.key;

/**
 * Makes the children of `parent` equal to `children`. Elements are matched by `data-key`, or else in order.
 * The inside of an element with `data-keep` belongs to someone else and is left alone.
 */
export function patch(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const keyed = new Map();
  const plain = [];
  for (const node of parent.childNodes) {
    if (keyOf(node) === undefined) plain.push(node);
    else keyed.set(keyOf(node), node);
  }

  let nextPlain = 0;
  const result = wanted.map((fresh) => {
    const old = keyOf(fresh) === undefined ? plain[nextPlain++] : keyed.get(keyOf(fresh));
    keyed.delete(keyOf(fresh));
    return old?.nodeName === fresh.nodeName ? update(old, fresh) : fresh;
  });

  const kept = new Set(result);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  const focused = document.activeElement;
  let cursor = parent.firstChild;
  for (const node of result) {
    if (node === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(node, cursor);
  }
  // Moving an element takes the focus from it.
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
}

function update(old, fresh) {
  if (old.isEqualNode(fresh)) return old;
  if (old instanceof Text) {
    old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const name of fresh.getAttributeNames()) {
    const value = fresh.getAttribute(name);
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  if (!fresh.hasAttribute("data-keep")) patch(old, [...fresh.childNodes]);
  return old;
}
