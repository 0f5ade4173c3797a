// The small pieces that every page is made of.
import { viewUrl } from "../core/address.js";
import { html, icon, present } from "../core/dom.js";
import * as format from "../core/format.js";
import { patch } from "../core/patch.js";
import { splitNames } from "./wording.js";

export const muted = (...children) => html("span", { class: "muted" }, children);

export const mutedLine = (text) => text && html("div", { class: "muted" }, text);

export const code = (...children) => html("code", {}, children);

/** A sentence from the API, with its names as code. */
export const prose = (sentence) =>
  html(
    "span",
    { class: "prose" },
    splitNames(sentence).map((part, index) => (index % 2 ? code(part) : part)),
  );

/** Sets unknown and approximate values apart from exact ones. */
export function value(text) {
  if (text === format.UNKNOWN) return html("span", { class: "unknown" }, text);
  return /^(≈|up to )/.test(text) ? html("span", { class: "approximate" }, text) : text;
}

export const badge = (tone, ...children) => html("span", { class: ["badge", tone] }, children);

export const tripBadge = (text) => badge("trip", icon("trip"), text);

export const deviceChip = (name, text = format.device(name)) =>
  html("span", { class: ["chip", format.isGpu(name) && "gpu"] }, text);

export const viewLink = (values, attributes, ...children) =>
  html("a", { href: viewUrl(values), "data-view": true, ...attributes }, children);

export const moreLink = (href, ...children) => html("a", { class: "more", href }, children, icon("request"));

/** Of a side panel. `closed` are the parameters that close it. */
export const panelHeader = (kind, title, closed) =>
  html(
    "header",
    {},
    html("div", {}, html("p", { class: "muted" }, kind), html("h2", {}, title)),
    viewLink(closed, { class: "button square quiet", "aria-label": "Close details" }, icon("close")),
  );

export const notice = (tone, text, action, symbol = tone) =>
  html("div", { class: ["notice", tone] }, icon(symbol), html("p", {}, text), action);

export const problemNotice = ({ severity, title, text }, action) =>
  notice(severity, [html("strong", {}, `${title}.`), prose(text.slice(title.length + 1))], action);

/** `unseen` is what tensorhop could not see, and so what the verdict does not cover. */
export function verdict({ level, text, unseen }, extra, tag = "h1") {
  const tone = level === "empty" ? "info" : level;
  return html(
    "div",
    { class: "headline" },
    html(
      "div",
      { class: "judged" },
      html(tag, { class: ["verdict", tone] }, icon(tone), html("span", {}, text)),
      unseen?.length > 0 && html("p", { class: "caveats muted" }, unseen.join(" ")),
    ),
    extra,
  );
}

export const empty = (...children) => html("p", { class: "empty" }, children);

export const card = (title, ...children) =>
  html("section", { class: "card" }, html("div", { class: "section-bar" }, html("h2", {}, title)), children);

export const section = (title, ...children) => html("section", { "data-key": title }, html("h3", {}, title), children);

/** `pairs` are [name, content]; a false pair is left out. */
export const facts = (pairs, style = "facts") =>
  html(
    "dl",
    { class: style },
    pairs
      .filter(Boolean)
      .map(([name, content]) =>
        html("div", {}, html("dt", {}, name), html("dd", {}, typeof content === "string" ? value(content) : content)),
      ),
  );

/** A bar for a share from 0 to 1. */
export const meter = (share, tone) =>
  html(
    "span",
    { class: ["meter", tone], "aria-hidden": "true" },
    html("span", { style: { width: `${share * 100}%` } }),
  );

/** `columns` are [title, cell(row), class]; a false column is left out. */
export function table(columns, rows, rowAttributes = () => ({})) {
  const shown = columns.filter(Boolean);
  const cell = (content) => present([content]).map((part) => (typeof part === "string" ? value(part) : part));
  return html(
    "table",
    {},
    html(
      "thead",
      {},
      html(
        "tr",
        {},
        shown.map(([title, , style]) => html("th", { scope: "col", class: style }, title)),
      ),
    ),
    html(
      "tbody",
      {},
      rows.map((row) =>
        html(
          "tr",
          rowAttributes(row),
          shown.map(([title, read, style]) =>
            html("td", { class: style, "data-label": typeof title === "string" && title }, cell(read(row))),
          ),
        ),
      ),
    ),
  );
}

/** `previous` and `next` are links, where there is such a page. */
export const pager = (text, previous, next) =>
  (previous || next) && html("div", { class: "pager" }, muted(text), previous, next);

/** `options` are [value, label]. A value that came from the URL and is not among them is added. */
export function fillSelect(select, options, chosen, label = (text) => text) {
  const all = options.some(([option]) => option === chosen) ? options : [...options, [chosen, label(chosen)]];
  patch(
    select,
    all.map(([option, text]) => html("option", { value: option, "data-key": option }, text)),
  );
  if (select.value !== chosen) select.value = chosen;
}
