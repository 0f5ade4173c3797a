// A model's costliest lines beside their code, and how they changed with it.
import { html } from "../core/dom.js";
import * as format from "../core/format.js";
import { sum } from "../core/numbers.js";
import { breakable } from "./names.js";
import { code, meter, muted, section } from "./widgets.js";

const SHOWN = 8;

const entry = ({ line, code: text }, figure, ...details) =>
  html(
    "li",
    { class: "costly" },
    html("div", { class: "spread" }, muted(code(breakable(line))), html("strong", { class: "tight" }, figure)),
    text && html("pre", { class: "wrapped" }, breakable(text)),
    details,
  );

const doing = (onCpu) =>
  onCpu >= 0.9 ? "computing" : onCpu <= 0.1 ? "waiting" : `${format.percent(onCpu)} computing, else waiting`;

const lineList = (lines) =>
  html(
    "ul",
    { class: "entries" },
    lines
      .slice(0, SHOWN)
      .map((one) =>
        entry(
          one,
          format.percent(one.share),
          meter(one.share),
          muted(
            format.dotted(`≈ ${format.duration(one.duration_ns)}`, doing(one.on_cpu), one.call && `in ${one.call}`),
          ),
        ),
      ),
  );

function changeSection({ previous_version, version, lines }) {
  const title = previous_version === version ? "Since its last edit" : `From version ${previous_version} to ${version}`;
  const changed = (one) => entry(one, `${format.duration(one.before_ns)} → ${format.duration(one.after_ns)}`);
  return section(title, html("ul", { class: "entries" }, lines.slice(0, SHOWN / 2).map(changed)));
}

export const profileSections = (profile) => [
  profile?.lines.length > 0 && section("Costliest lines", lineList(profile.lines)),
  profile?.change && changeSection(profile.change),
];

/** The spans of one request that took longest in their own lines. */
export function requestLines(spans) {
  const sampled = (span) => sum(span.lines, (one) => one.duration_ns);
  return spans
    .filter(sampled)
    .sort((a, b) => sampled(b) - sampled(a))
    .slice(0, 3)
    .map((span) => html("div", { class: "stack" }, html("h3", {}, breakable(span.model)), lineList(span.lines)));
}
