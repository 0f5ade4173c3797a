// Draws a pipeline: its steps from left to right, in a GPU lane and a host lane, with each tensor as a wire.
import { pageUrl } from "../core/address.js";
import { html, icon, svg } from "../core/dom.js";
import * as format from "../core/format.js";
import { breakable } from "../views/names.js";
import { meter } from "../views/widgets.js";
import { cause } from "../views/wording.js";
import { labelOf, layOut } from "./layout.js";
import { isOf } from "./ranking.js";

const LANE_NAMES = { gpu: "GPU", cpu: "Host" };
const RARE = 0.95;
// A picture that is a little too wide shrinks, and a wider one scrolls.
const SMALLEST = 0.85;
const px = (value) => `${value}px`;
const path = (points) => points.map(([x, y], index) => `${index ? "L" : "M"}${x} ${y}`).join("");

const often = (perRequest) => (perRequest < RARE ? `in ≈${format.percent(perRequest)} of requests` : null);

function runs({ runs, at_once: atOnce, share_of_requests: share }) {
  return format.dotted(runs >= 1.5 && `×${format.count(runs)} ${atOnce ? "at once" : "in turn"}`, often(share));
}

function box({ id, step, x, y, width, height }, { time, findings }) {
  const style = { left: px(x), top: px(y), width: px(width), height: px(height) };
  if (!step) return html("div", { class: "step client", style, "data-key": id }, "Client");
  const worst = findings.find((finding) => finding.model === step.model && finding.severity !== "info");
  const share = time.find((entry) => entry.model === step.model)?.share ?? 0;
  const facts = step.is_caller
    ? html("span", { class: "muted" }, "own code")
    : [
        html("span", { class: "muted" }, runs(step)),
        html("span", { class: "time-share" }, meter(share), format.approximately(format.percent(share))),
      ];
  return html(
    "a",
    {
      class: ["step", step.is_caller && "caller", step.at_once && "stacked", !step.is_caller && worst?.severity],
      style,
      href: pageUrl("graph", { model: step.model }),
      "data-key": id,
      "data-model": step.model,
      "data-tip": format.lines(step.model, `≈${format.percent(share)} of the time, its queue included`, runs(step)),
    },
    html("strong", {}, breakable(step.model)),
    facts,
  );
}

const describe = ({ tensor, bytes, per_request: perRequest }) =>
  format.dotted(tensor, bytes && format.bytes(bytes), often(perRequest));

function wire({ key, points, round_trip: isTrip, carried_on: side, tensors }) {
  const [x, y] = points.at(-1);
  const tone = isTrip ? "trip" : side;
  return svg(
    "g",
    { class: ["tensor", tone, tensors[0].per_request < RARE && "rare"], "data-key": key },
    svg("path", { class: "line", d: path(points) }),
    svg("path", { class: "head", d: `M${x - 7} ${y - 4}l7 4l-7 4z` }),
  );
}

const wireLabel = ({ key, run, tensors, round_trip: isTrip, ...rest }) =>
  html(
    "span",
    {
      class: ["tensor-name", isTrip && "trip"],
      style: { left: px(run.from + 4), top: px(run.y - 16), "max-width": px(Math.max(40, run.to - run.from + 4)) },
      "data-key": `name ${key}`,
      "data-tip": format.lines(tensors.map(describe)),
    },
    labelOf(rest),
  );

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

/** Returns the picture, and sentences for what it leaves out. */
export function drawPipeline({ pipeline, findings }, room) {
  const layout = layOut(pipeline, room);
  const { boxes, wires, dips, loops, trips, lanes, width, height } = layout;
  const size = { width: px(width), height: px(height), zoom: Math.max(SMALLEST, room / width) };
  const picture = html(
    "div",
    { class: "drawing", style: size, "data-key": pipeline.model },
    Object.values(lanes).map(({ device, top, bottom }) =>
      html(
        "div",
        { class: ["lane-band", device], style: { top: px(top), height: px(bottom - top) } },
        LANE_NAMES[device],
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
    [...boxes.values()].map((one) => box(one, { ...pipeline, findings })),
    wires.map(wireLabel),
    [...trips].map((entry) => tripLabel(entry, layout, findings)),
  );
  const isStep = (model) => pipeline.steps.some((step) => step.model === model && !step.is_caller);
  const between = pipeline.time.filter(({ model, share }) => !isStep(model) && share >= 0.005);
  const shares = between.map(({ model, share }) => `${model} ≈${format.percent(share)}`).join(", ");
  const notes = [
    shares && `Time between the steps, in a caller's code and Triton's handling of its calls: ${shares}.`,
    ...loops.map(({ label, from, to }) => `${label} loops back from ${from.step.model} to ${to.step.model}.`),
  ];
  return { picture, notes };
}
