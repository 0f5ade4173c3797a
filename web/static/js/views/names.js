// Long names in little room. Those of one family differ at the end, so the end is never what gives way.
import { html } from "../core/dom.js";

// The start and the end of a long name, parted between two words if there is such a place.
const PARTINGS = [/^(.{4,})([_./ -].{8,15})$/su, /^(.{5,})(.{12})$/su];
const ruler = document.createElement("canvas").getContext("2d");
let family = null;

/** In pixels, in the page's font. */
export function textWidth(text, font = "600 12px") {
  family ??= getComputedStyle(document.body).fontFamily;
  ruler.font = `${font} ${family}`;
  return ruler.measureText(text).width;
}

/** A name on one line, which loses its middle if it does not fit. */
export function shortenable(name, attributes = {}) {
  const parts = PARTINGS.map((parting) => parting.exec(name))
    .find(Boolean)
    ?.slice(1) ?? [name];
  return html(
    "span",
    { ...attributes, class: ["shortenable", attributes.class] },
    parts.map((part) => html("span", {}, html("bdi", { dir: "ltr" }, part))),
  );
}

/** A name, a path or a line of code that wraps between its words. A browser takes `a_b.c` for one word. */
export const breakable = (text) =>
  text.split(/(?<=[_/(.])(?=[\p{L}"'])(?!py\b|pbtxt\b)/u).map((part, index) => [index > 0 && html("wbr"), part]);
