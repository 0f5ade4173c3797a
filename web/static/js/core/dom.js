// Builds elements. Strings always become text nodes: nothing here, or anywhere else, parses markup.

export const byId = (id) => document.getElementById(id);

/** Children may be nested arrays; null, undefined, false and "" are left out. */
export const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value == null || value === false) continue;
    if (name === "style") {
      // The Content-Security-Policy refuses a style attribute, but not the CSSOM.
      for (const [property, setting] of Object.entries(value)) element.style.setProperty(property, setting);
    } else if (Array.isArray(value)) {
      element.setAttribute(name, value.filter(Boolean).join(" "));
    } else {
      element.setAttribute(name, value === true ? "" : value);
    }
  }
  for (const child of present(children)) element.append(child);
  return element;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const icon = (name) =>
  svg("svg", { class: "icon", "aria-hidden": "true" }, svg("use", { href: `#icon-${name}` }));
