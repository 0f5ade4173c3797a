// What makes a round trip's download, where Triton makes it and so the copy has no line of its own.
import { breakable } from "../views/names.js";
import { code } from "../views/widgets.js";

const BY_CONFIG = ["cpu_step", "forced_cpu_input"];

/** The BLS call on which the tensor left the GPU. */
function callOf(trip, trace) {
  const role = trip.cause === "preferred_memory" ? "call_output" : "call_input";
  for (const span of trace.spans) {
    const carried = span.tensors.filter((tensor) => tensor.role === role && tensor.flow === trip.flow);
    const call = span.calls.find(
      (made) =>
        (role === "call_output" ? span : made).model === trip.model &&
        carried.some((tensor) => tensor.call_id === made.id),
    );
    if (call) return call;
  }
  return null;
}

/** `{place, words}`: a line or a file if there is one, and a sentence. Null if the way's own sentence says it all. */
export function causeOf(trip, trace) {
  const at = (line) => line && [" at ", code(breakable(line))];
  if (trip.cause === "preferred_memory") {
    const call = callOf(trip, trace);
    const place = trip.line ?? call?.line;
    return {
      place,
      words: ["It is asked for on the CPU", at(place) || (call && ` in the call to ${call.model}`), "."],
    };
  }
  if (!BY_CONFIG.includes(trip.cause)) return null;
  const isStep = trip.cause === "cpu_step";
  if (isStep && trip.line) return { place: trip.line, words: ["The step has it on the host", at(trip.line), "."] };
  const [config, line] = [`${trip.model}/config.pbtxt`, callOf(trip, trace)?.line];
  const sets = isStep ? "Where the step runs is set in " : "Where its inputs arrive is set in ";
  return { place: config, words: [sets, code(breakable(config)), line && [", and it is called", at(line)], "."] };
}

/** By the id of each download. */
export const causesByCopy = (trace) =>
  new Map(trace.round_trips.map((trip) => [trip.download_id, causeOf(trip, trace)]));
