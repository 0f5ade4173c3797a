// What a span's time was spent on. Phases that mean the same to a reader share a look.
import { sum } from "../core/numbers.js";
import { queueOf } from "./rows.js";

const LOOK_OF = {
  own: "own",
  rest_of_batch: "others",
  shared_call: "others",
  queue: "queued",
  batch_wait: "filling",
  sequence_wait: "filling",
  rate_limit: "filling",
  frontend: "triton",
  inputs: "triton",
  outputs: "triton",
  cache: "triton",
  refused: "triton",
  copies: "copying",
};

/** In a span's timeline, `bls` and `ensemble` are all of its wait for others. */
export const lookInSpan = (phase) =>
  LOOK_OF[phase] ?? (["bls", "ensemble"].includes(phase) ? "waiting" : "unknown-use");

/** On the critical path the others' time is their own, and what is left of that wait is Triton's. */
export const lookOnPath = (phase) => (lookInSpan(phase) === "waiting" ? "triton" : lookInSpan(phase));

/** Release 0.1.0 stored no timeline. There, calls are laid over the span, so the stretches overlap. */
export function timelineOf(span) {
  if (span.timeline.length) return span.timeline;
  const stretch = (phase, { start_ns, duration_ns }) => ({ phase, start_ns, duration_ns });
  return [
    stretch("queue", queueOf(span)),
    stretch(span.backend === "ensemble" ? "ensemble" : "own", span),
    ...span.calls.map((call) => stretch("bls", call)),
  ].filter((part) => part.duration_ns > 0);
}

export const criticalOf = (span) =>
  span.critical.map(([start, end]) => ({ start_ns: start, duration_ns: end - start }));

export const totalOf = (items) => sum(items, (item) => item.duration_ns);

/** `[phase, nanoseconds]`, in the order in which each first came. */
export const timeByPhase = (spans) =>
  [
    ...Map.groupBy(
      spans.flatMap((span) => span.timeline),
      (part) => part.phase,
    ),
  ].map(([phase, parts]) => [phase, totalOf(parts)]);
