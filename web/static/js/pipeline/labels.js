// What a pipeline's steps and wires are called, in its picture and in its table.
import * as format from "../core/format.js";
import { MUCH_PADDING } from "../views/health.js";

const RARE = 0.95;

export const isRare = (perRequest) => perRequest < RARE;

export const often = (perRequest) => isRare(perRequest) && `in ≈${format.percent(perRequest)} of requests`;

export function runs({ runs, at_once: atOnce, share_of_requests: share, is_caller: isCaller }) {
  if (isCaller) return "";
  const repeats = runs >= 1.5 && `×${format.count(runs)} ${atOnce ? "at once" : "in turn"}`;
  return format.dotted(repeats, isRare(runs) && "once for a batch", often(share));
}

/** The same model's second step is "guard (2)". */
export function stepName({ id, model, is_caller: isCaller }) {
  const turn = !isCaller && id.match(/#(\d+)$/)?.[1];
  return turn && !model.endsWith(`#${turn}`) ? `${model} (${turn})` : model;
}

export const partOfCaller = ({ kind }) => ({ code: "Own code", queue: "Queue" })[kind];

export const copyTime = ({ copy_ns: ns }) => ns != null && `copy ${format.duration(ns)}`;

export const isUnknown = (wire) => wire.certainty === "possible";

const UNKNOWN_ORIGIN = "It is not known whether the caller passed this tensor on unchanged.";

export const typeOf = (wire) => (wire.dtype ? format.tensorType(wire) : "");

/** What is amiss in its values, with a tone. */
export function healthOf({ non_finite: faulty, padding }) {
  if (faulty > 0) return { tone: "critical", text: `NaN or ∞ in ${format.percent(faulty)}` };
  return padding >= MUCH_PADDING ? { tone: "warning", text: `${format.percent(padding)} padding` } : null;
}

export const worstHealth = (tensors) => {
  const found = tensors.map(healthOf).filter(Boolean);
  return found.find(({ tone }) => tone === "critical") ?? found[0];
};

export const describe = (wire) =>
  format.dotted(
    wire.tensor,
    typeOf(wire),
    wire.bytes && format.bytes(wire.bytes),
    copyTime(wire),
    healthOf(wire)?.text,
    often(wire.per_request),
    wire.certainty === "traced" && "by its ensemble's config",
    isUnknown(wire) && UNKNOWN_ORIGIN,
  );

/** The lines above and below a wire, which has its largest tensor first. */
export function wireLines({ tensors, way, toClient }) {
  const [first] = tensors;
  const name = `${isUnknown(first) ? "? " : ""}${first.tensor}${tensors.length > 1 ? ` +${tensors.length - 1}` : ""}`;
  const end = way === "cut" && (toClient ? "to the client" : "from the client");
  return [
    format.dotted(end ? `${name} ${end}` : name, first.bytes && format.bytes(first.bytes)),
    format.dotted(
      worstHealth(tensors)?.text,
      typeOf(first),
      first.per_request >= 1.5 && `×${format.count(first.per_request)}`,
      copyTime(first),
    ),
  ];
}
