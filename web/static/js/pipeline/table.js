// Under the picture: each step's tensors, its time by phase and its errors.
import { pageUrl } from "../core/address.js";
import { html } from "../core/dom.js";
import * as format from "../core/format.js";
import { lookOnPath } from "../trace/phases.js";
import { breakable } from "../views/names.js";
import { badge, code, deviceChip, muted, mutedLine, table } from "../views/widgets.js";
import { phaseOnPath } from "../views/wording.js";
import { copyTime, describe, healthOf, isUnknown, partOfCaller, runs, stepName, typeOf } from "./labels.js";

const LEAST_PHASE = 0.05;
const unbroken = (text) => text.replace(" ", "\u00a0");

function tensors(wires, { name, side, note }, hasGpu) {
  const alike = Map.groupBy(wires, (wire) => JSON.stringify([wire[name], wire[side], typeOf(wire)]));
  const entry = ([wire]) =>
    html(
      "li",
      { "data-tip": describe(wire) },
      hasGpu && [deviceChip(wire[side]), " "],
      html("strong", {}, breakable(wire[name])),
      " ",
      typeOf(wire) && code(typeOf(wire)),
      " ",
      muted(format.dotted(wire.bytes && format.bytes(wire.bytes), note(wire))),
      healthOf(wire) && [" ", badge(healthOf(wire).tone, healthOf(wire).text)],
    );
  return alike.size > 0 && html("ul", { class: "step-tensors" }, [...alike.values()].map(entry));
}

function time({ share, phases }, largest) {
  if (share === null) return html("span", { class: "unknown" }, "not timed");
  const parts = Object.entries(phases).sort(([, a], [, b]) => b - a);
  const whole = parts.reduce((sum, [, ns]) => sum + ns, 0);
  const named = parts.filter(([, ns]) => ns >= LEAST_PHASE * whole);
  const slice = ([phase, ns]) =>
    html("span", { class: ["phase", lookOnPath(phase)], style: { "flex-grow": (100 * ns) / whole } });
  return [
    html(
      "div",
      { class: "step-time" },
      html("strong", {}, format.dotted(format.percent(share), whole > 0 && format.duration(whole))),
      html(
        "div",
        {},
        html("div", { class: "slices", style: { width: `${(100 * share) / largest}%` } }, named.map(slice)),
      ),
    ),
    mutedLine(
      format.dotted(...named.map(([phase, ns]) => `${phaseOnPath(phase)} ${unbroken(format.duration(ns))}`)) ||
        (share === 0 && "No request waited for it"),
    ),
  ];
}

export function stepTable({ steps, wires, groups }, hasGpu) {
  const largest = Math.max(...steps.map((step) => step.share ?? 0)) || 1;
  const name = (step) => {
    const group = groups.find((one) => one.id === step.group);
    const place = group && group.model !== step.model && `in ${stepName(group)}`;
    return [
      html("a", { href: pageUrl("graph", { model: step.model }) }, breakable(stepName(step))),
      mutedLine(format.dotted(partOfCaller(step), place, runs(step))),
    ];
  };
  const listed = (end, how) => (step) =>
    tensors(
      wires.filter((wire) => wire[end] === step.id).map((wire) => ({ ...wire, shape: wire[how.shape] })),
      how,
      hasGpu,
    );
  const ofCode = (wire) => steps.some((step) => step.id === wire.source && step.is_caller);
  const made = (wire) =>
    format.dotted(isUnknown(wire) && ofCode(wire) && "made or passed on", wire.target === null && copyTime(wire));
  const errors = ({ errors, model }) =>
    errors > 0
      ? html("a", { href: pageUrl("traces", { model, error: true }) }, badge("critical", format.count(errors)))
      : format.count(errors);
  return table(
    [
      ["Step", name],
      ["Takes", listed("target", { name: "taken_as", shape: "taken_shape", side: "taken_on", note: copyTime })],
      ["Gives", listed("source", { name: "tensor", shape: "shape", side: "made_on", note: made })],
      ["Time in a request", (step) => time(step, largest), "time"],
      ["Errors", errors, "number"],
    ],
    steps,
    (step) => ({ "data-key": step.id }),
  );
}
