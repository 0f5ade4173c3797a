// What is written on a model's card and on an edge's label.
import { html, icon } from "../core/dom.js";
import * as format from "../core/format.js";
import { shortenable } from "../views/names.js";
import { badge, deviceChip, tripBadge } from "../views/widgets.js";
import * as wording from "../views/wording.js";

const weight = (tensor) => (tensor.bytes ?? 0) * tensor.count;
const byImportance = (a, b) =>
  (b.round_trips > 0) - (a.round_trips > 0) || weight(b) - weight(a) || a.name.localeCompare(b.name);

/** The tensor that speaks for an edge: one on a round trip, or else the one that carries the most bytes. */
export const leadingTensor = (tensors) => tensors.toSorted(byImportance)[0];

const moves = (tensor) => tensor.from_device && tensor.device && tensor.from_device !== tensor.device;

export const placement = (tensor) =>
  moves(tensor)
    ? `${format.device(tensor.from_device)} → ${format.device(tensor.device)}`
    : format.device(tensor.device ?? tensor.from_device);

function placementChip(tensor) {
  const changesSide = moves(tensor) && format.isGpu(tensor.from_device) !== format.isGpu(tensor.device);
  const text = changesSide ? placement(tensor).replace(/ \d+/g, "") : placement(tensor);
  return deviceChip(tensor.device ?? tensor.from_device, text.replace(" → ", "→"));
}

export const cardContent = (node) => [
  html(
    "span",
    { class: "name" },
    html("strong", {}, shortenable(node.model)),
    node.errors > 0 && badge("critical", icon("critical")),
    node.round_trips > 0 && tripBadge(),
  ),
  html(
    "span",
    { class: "numbers" },
    node.device && deviceChip(node.device),
    html("span", { class: "backend" }, node.backend ?? "backend unknown"),
    html("span", {}, node.rate != null && format.rate(node.rate)),
    html("span", {}, node.latency_ns?.p50 != null && format.duration(node.latency_ns.p50)),
  ),
];

export const cardTip = (node, graph) =>
  format.lines(
    node.model,
    format.dotted(`${format.count(node.requests)} requests`, node.errors > 0 && format.plural(node.errors, "error")),
    `Latency: median ${format.duration(node.latency_ns?.p50)}, p99 ${format.duration(node.latency_ns?.p99)}`,
    node.round_trips > 0 && `${format.total(format.plural(node.round_trips, "round trip"), graph)} to fix here`,
    !node.witnesses.length && "Not instrumented: known from its callers or from Triton",
  );

/** A trip of what the target itself computed is marked on its card: none of the edge's tensors makes it. */
export const carriesTrip = (edge) =>
  edge.round_trips > (edge.causes?.model_code ?? 0) + (edge.causes?.cpu_operation ?? 0) ||
  edge.tensors.some((tensor) => tensor.round_trips > 0);

/** A tensor that was searched for takes the place of the leading one. */
export function labelContent(edge, lines, found) {
  const each = (direction) =>
    found?.direction === direction
      ? found
      : leadingTensor(edge.tensors.filter((tensor) => tensor.direction === direction));
  const shown = (lines > 1 ? [each("request"), each("response")] : [found ?? leadingTensor(edge.tensors)]).filter(
    Boolean,
  );
  const loop = edge.calls_per_request >= 1.5 && badge("loop", `×${format.count(edge.calls_per_request)}`);
  const marks = [loop, carriesTrip(edge) && tripBadge()];
  if (!shown.length)
    return html("span", { class: "tensor" }, html("span", { class: "tensor-name wide" }, "tensors not seen"), marks);
  return shown.map((tensor, index) =>
    html(
      "span",
      { class: "tensor" },
      icon(tensor.direction),
      shortenable(tensor.name, { class: "tensor-name" }),
      html("code", {}, format.tensorType(tensor)),
      html("span", { class: "size" }, format.bytes(tensor.bytes)),
      html("span", { class: "place" }, index === 0 && marks, placementChip(tensor)),
      // A name is easier to read than a wire is to follow.
      html("span", { class: "callee" }, index === 0 && shortenable(edge.target)),
    ),
  );
}

const TIP_TENSORS = 8;

export const labelTip = (edge, graph) =>
  format.lines(
    `${edge.source} → ${edge.target}`,
    format.dotted(format.plural(edge.calls, "call"), edge.kind === "ensemble" && `in the ensemble ${edge.ensemble}`),
    edge.tensors
      .slice(0, TIP_TENSORS)
      .map((tensor) =>
        format.dotted(
          `${tensor.direction === "request" ? "→" : "←"} ${tensor.name} ${format.tensorType(tensor)}`,
          format.bytes(tensor.bytes),
          placement(tensor),
        ),
      ),
    edge.tensors.length > TIP_TENSORS && `and ${edge.tensors.length - TIP_TENSORS} more`,
    Object.entries(edge.causes ?? {}).map(
      ([cause, trips]) => `${format.total(format.plural(trips, "round trip"), graph)}: ${wording.cause(cause)}`,
    ),
  );
