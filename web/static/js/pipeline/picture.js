// Draws a pipeline: its steps from left to right, in a GPU lane and a host lane, with each tensor as a wire.
import { pageUrl } from "../core/address.js";
import { html, icon, svg } from "../core/dom.js";
import * as format from "../core/format.js";
import { breakable, shortenable } from "../views/names.js";
import { meter, viewLink } from "../views/widgets.js";
import { cause } from "../views/wording.js";
import { describe, isRare, isUnknown, partOfCaller, runs, stepName, wireLines, worstHealth } from "./labels.js";
import { layOut, widthOf } from "./layout.js";
import { isOf } from "./ranking.js";
import { wrap } from "./wrap.js";

const LANE_NAMES = { gpu: "GPU", cpu: "Host" };
// A row that is a little too wide shrinks, and a wider one wraps. With room for less than two steps, it scrolls.
const [SMALLEST, LEAST_ROOM] = [0.8, 600];
const LONGEST_NAME = 28;
const px = (value) => `${value}px`;
const path = (points) => points.map(([x, y], index) => `${index ? "L" : "M"}${x} ${y}`).join("");
const fitted = (name) => breakable(name.length > LONGEST_NAME ? name.replace(/^(.{11}).*(.{9})$/su, "$1…$2") : name);

/** A link that opens a closed group, or closes an open one. */
function toggle(id, toggled, attributes, ...content) {
  const next = toggled.includes(id) ? toggled.filter((other) => other !== id) : [...toggled, id];
  return viewLink({ open: next.length ? JSON.stringify(next) : null }, attributes, content);
}

function box({ id, step, port, x, y, width, height }, { pipeline, findings, toggled }) {
  const style = { left: px(x), top: px(y), width: px(width), height: px(height) };
  if (port) {
    const tip = format.dotted(`${port.side} ${stepName(port.stands)}`, partOfCaller(port));
    const side = html("span", { class: "muted" }, port.side, port.is_caller && " code in");
    return html(
      "div",
      { class: ["step port", port.side], style, "data-key": id, "data-tip": tip },
      side,
      html("span", {}, fitted(stepName(port.stands))),
    );
  }
  if (!step) return html("div", { class: "step client", style, "data-key": id }, "Client");
  const isFlagged = (finding) => finding.severity !== "info" && isAt(finding, step, pipeline);
  const worst = findings.find(isFlagged);
  const share = step.share === null ? "not timed" : format.approximately(format.percent(step.share));
  const group = pipeline.groups.find((one) => one.id === step.group && one.model !== step.model);
  const about = format.dotted(partOfCaller(step), step.holds && format.plural(step.holds, "step"), runs(step));
  const attributes = {
    class: [
      "step",
      step.is_caller && "caller",
      step.at_once && !step.is_caller && "stacked",
      step.models && "group",
      worst?.severity,
      worst && "flagged",
    ],
    style,
    "data-key": id,
    "data-model": step.model,
    "data-tip": format.lines(
      stepName(step),
      group && `in ${stepName(group)}`,
      about,
      step.share !== null && `${share} of the time that requests wait`,
      step.models && "Click to open",
    ),
  };
  const under = step.is_caller ? shortenable(step.model) : about || (group && shortenable(`in ${stepName(group)}`));
  const content = [
    html("strong", {}, partOfCaller(step) ?? fitted(stepName(step))),
    html("span", { class: "muted about" }, under, step.models && icon("chevron")),
    html("span", { class: "time-share" }, step.share !== null && meter(step.share), share),
  ];
  return step.models
    ? toggle(id, toggled, { ...attributes, "aria-expanded": "false" }, content)
    : html("a", { ...attributes, href: pageUrl("graph", { model: step.model }) }, content);
}

/** Of a model's several steps, a finding marks those that show it, or else the one that takes the most time. */
function isAt(finding, step, { steps, round_trips: trips }) {
  // A bad call is its sender's fault, and fails in its callee.
  const isOwn = (one) => (one.models ?? [one.model]).includes(finding.model);
  const own = steps.filter((one) => isOwn(one) || (finding.cause === "bad_call" && one.errors > 0));
  if (!own.some((one) => one.id === step.id)) return false;
  const shows = (one) =>
    finding.rule === "failing_requests"
      ? one.errors > 0
      : trips.some((trip) => trip.step === one.id && isOf(finding, trip));
  return own.some(shows) ? shows(step) : step.id === own.reduce((a, b) => (b.share > a.share ? b : a)).id;
}

function wire({ key, points, round_trip: isTrip, carried_on: side, tensors }) {
  const [x, y] = points.at(-1);
  const kind = isUnknown(tensors[0]) ? "unknown-origin" : isRare(tensors[0].per_request) && "rare";
  return svg(
    "g",
    { class: ["tensor", isTrip ? "trip" : side, kind], "data-key": key },
    svg("path", { class: "line", d: path(points) }),
    svg("path", { class: "head", d: `M${x - 7} ${y - 4}l7 4l-7 4z` }),
  );
}

function wireLabel(one) {
  const { key, run, tensors, round_trip: isTrip } = one;
  return html(
    "span",
    {
      class: ["tensor-name", isTrip && "trip", worstHealth(tensors) && `holds-${worstHealth(tensors).tone}`],
      style: { left: px(run.from + 4), top: px(run.y - 16), "max-width": px(Math.max(40, run.to - run.from + 4)) },
      "data-key": `name ${key}`,
      "data-tip": format.lines(tensors.map(describe)),
    },
    wireLines(one).map((line) => html("span", {}, line)),
  );
}

function tripLabel([id, [trip, ...more]], { boxes, lanes, width }, findings) {
  const { x, width: boxWidth } = boxes.get(id);
  const finding = findings.find((other) => isOf(other, trip));
  const middle = Math.min(width - 150, Math.max(150, trip.inside ? x + boxWidth / 2 : x - 20));
  return html(
    "a",
    {
      class: "trip-label",
      style: { left: px(middle), top: px(lanes.cpu.below + 6) },
      href: pageUrl("findings", { finding: finding?.id }),
      "data-key": `trip ${id}`,
    },
    html(
      "strong",
      {},
      icon("trip"),
      format.dotted(
        describe({ ...trip, tensor: trip.tensor ?? cause(trip.cause) }),
        more.length > 0 && `${more.length} more`,
      ),
    ),
    html("span", {}, trip.line ?? `${cause(trip.cause)} in ${trip.model}`),
  );
}

function drawRow(layout, index, zoom, shown) {
  const { boxes, wires, dips, trips, lanes, width, height } = layout;
  return html(
    "div",
    {
      class: "drawing",
      style: { width: px(width), height: px(height), zoom },
      "data-key": `${shown.pipeline.model} ${index}`,
    },
    Object.values(lanes).map(({ device, top, bottom }) =>
      html(
        "div",
        { class: ["lane-band", device], style: { top: px(top), height: px(bottom - top) } },
        lanes.gpu && html("span", {}, LANE_NAMES[device]),
      ),
    ),
    svg(
      "svg",
      { width, height, "aria-hidden": "true" },
      wires.map(wire),
      dips.map(({ key, points }) =>
        svg(
          "g",
          { class: "tensor trip dip", "data-key": `dip ${key}` },
          svg("path", { class: "line", d: path(points) }),
        ),
      ),
    ),
    [...boxes.values()].map((one) => box(one, shown)),
    wires.map(wireLabel),
    [...trips].map((entry) => tripLabel(entry, layout, shown.findings)),
  );
}

export const usesGpu = ({ steps, wires }) =>
  steps.some((step) => step.device === "gpu") ||
  wires.some((wire) => [wire.made_on, wire.carried_on, wire.taken_on].includes("gpu"));

function notesOn({ pipeline, toggled }, loops) {
  const { steps, wires, opened } = pipeline;
  const nameOf = (id) => {
    const step = steps.find((other) => other.id === id);
    return step.is_caller ? `the code of ${step.model}` : stepName(step);
  };
  const rest = steps.reduce((left, step) => left - step.share, 1);
  const where = steps.some((step) => step.share === null)
    ? "in steps that are not timed, or between steps"
    : "between the steps";
  const sentences = [
    rest >= 0.005 && rest < 1 && `≈${format.percent(rest)} of the time is ${where}.`,
    wires.some(isUnknown) &&
      "On a dotted wire with ?, it is not known whether a caller passed the tensor on unchanged.",
    ...loops.map(({ tensor, source, target }) => `${tensor} loops back from ${nameOf(source)} to ${nameOf(target)}.`),
  ];
  return [
    opened.map((group) =>
      toggle(group.id, toggled, { class: "button", "aria-expanded": "true" }, shortenable(`Close ${stepName(group)}`)),
    ),
    html("span", {}, [...new Set(sentences)].filter(Boolean).join(" ")),
  ];
}

/** `shown` has the folded pipeline, its findings and the groups that are toggled. Returns the picture and its notes. */
export function drawPipeline(shown, room) {
  const { rows, loops } = wrap(shown.pipeline, room < LEAST_ROOM ? Infinity : room / SMALLEST);
  const widest = Math.max(room, ...rows.map(widthOf));
  const layouts = rows.map((row) => layOut(row, widest, usesGpu(shown.pipeline)));
  const zoom = Math.max(
    room < LEAST_ROOM ? SMALLEST : SMALLEST - 0.1,
    room / Math.max(...layouts.map((layout) => layout.width)),
  );
  return { picture: layouts.map((layout, index) => drawRow(layout, index, zoom, shown)), notes: notesOn(shown, loops) };
}
