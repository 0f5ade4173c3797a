// The side panel while nothing is selected: the latest requests.
import { pageUrl, traceUrl } from "../core/address.js";
import { html } from "../core/dom.js";
import * as format from "../core/format.js";
import { shortenable } from "../views/names.js";
import { traceBadges } from "../views/trace-badges.js";
import { empty, moreLink, muted } from "../views/widgets.js";

const row = (trace) =>
  html(
    "li",
    { "data-key": trace.id },
    html(
      "a",
      { href: traceUrl(trace.id) },
      html("strong", {}, shortenable(trace.model)),
      html("span", { class: "number" }, format.duration(trace.duration_ns)),
      muted(format.dotted(format.clock(trace.received_ns), trace.request_id)),
      html("span", { class: "row" }, traceBadges(trace)),
    ),
  );

export const recentPanel = ({ rows, held }) => [
  html(
    "header",
    { class: "level" },
    html("h2", {}, "Recent requests", held && muted(" · held")),
    moreLink(pageUrl("traces"), "All requests"),
  ),
  rows.length
    ? html("ul", { class: "recent", "data-holds": true }, rows.map(row))
    : empty("No request in this window."),
];
