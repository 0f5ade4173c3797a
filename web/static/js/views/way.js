// The way that data takes through the host, for a finding or for one request's round trip.
// A trace from an older store has no certainty and no path.
import { html } from "../core/dom.js";
import { breakable } from "./names.js";
import { badge, code, muted } from "./widgets.js";
import * as wording from "./wording.js";

export const certaintyBadge = ({ certainty }) => certainty && badge(certainty === "possible" && "inferred", certainty);

export const certaintyLine = (subject) =>
  subject.certainty &&
  html("p", { class: "certainty" }, certaintyBadge(subject), " ", muted(wording.certainty(subject.certainty)));

const step = (cited) =>
  html(
    "li",
    {},
    muted(code(breakable(cited.line))),
    cited.code ? code(breakable(cited.code)) : html("span", { class: "unknown" }, "source not available"),
  );

export const pathList = ({ path, certainty }) =>
  path?.length > 0 &&
  html(
    "ol",
    {
      class: ["path", certainty === "possible" && "possible"],
      "aria-label": certainty ? "Source lines, from download to upload" : "Source lines",
    },
    path.map(step),
  );
