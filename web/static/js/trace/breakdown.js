// Where a request's time went: its critical path, by model and phase.
import { html } from "../core/dom.js";
import * as format from "../core/format.js";
import { breakable } from "../views/names.js";
import { muted } from "../views/widgets.js";
import * as wording from "../views/wording.js";
import { lookOnPath, totalOf } from "./phases.js";

const NAMED = 5;

export function breakdown(spent) {
  const whole = totalOf(spent);
  const named = spent.length > NAMED + 1 ? NAMED : spent.length;
  const parts = spent.slice(0, named).map(({ model, phase, duration_ns }) => ({
    look: lookOnPath(phase),
    title: wording.phaseOnPath(phase),
    where: model,
    duration_ns,
  }));
  const rest = spent.slice(named);
  if (rest.length)
    parts.push({
      look: "rest",
      title: "The rest",
      where: format.plural(rest.length, "smaller part"),
      duration_ns: totalOf(rest),
    });

  const amount = (part) => format.dotted(format.percent(part.duration_ns / whole), format.duration(part.duration_ns));
  const slice = (part) =>
    html("span", {
      class: ["phase", part.look],
      style: { "flex-grow": (100 * part.duration_ns) / whole },
      "data-tip": format.lines(format.dotted(part.where, part.title), amount(part)),
    });
  const entry = (part) =>
    html(
      "li",
      { class: ["phase", part.look] },
      html("strong", {}, amount(part)),
      html("span", {}, part.title),
      muted(breakable(part.where)),
    );
  return [
    html("div", { class: "section-bar" }, html("h2", {}, "Where the time went"), muted("along the critical path")),
    html("div", { class: "slices", "aria-hidden": "true" }, parts.map(slice)),
    html("ul", { class: "spent" }, parts.map(entry)),
  ];
}
