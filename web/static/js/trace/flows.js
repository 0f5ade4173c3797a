// Follows each flow through a trace: where the data stayed, and what moved it.
import { isGpu } from "../core/format.js";
import { endOf } from "./rows.js";

export const HOST = "cpu";

/** A stay is a stretch that data spends on one device; a move joins two stays. */
function follow(events, trips) {
  const stays = [];
  const moves = [];
  const open = new Map();

  function stayOn(device, at, name, bytes) {
    if (!open.has(device)) {
      stays.push({ device, start: at, end: at, name: null, bytes: 0, sightings: [] });
      open.set(device, stays.at(-1));
    }
    const stay = open.get(device);
    stay.end = Math.max(stay.end, at);
    stay.name ??= name;
    stay.bytes = Math.max(stay.bytes, bytes ?? 0);
    return stay;
  }

  for (const { at, tensor, copy } of events) {
    if (tensor) {
      const stay = stayOn(tensor.device, at, tensor.name, tensor.bytes);
      stay.sightings.push(tensor);
    } else {
      const from = stayOn(copy.from_device, at, copy.tensor, copy.bytes);
      // The line follows the copy, to a new stay. If the original is seen again, that starts a new one too.
      if (copy.from_device !== copy.to_device)
        for (const device of [copy.from_device, copy.to_device]) open.delete(device);
      moves.push({ copy, start: at, from, to: stayOn(copy.to_device, endOf(copy), copy.tensor, copy.bytes) });
    }
  }
  return { stays, moves, dips: trips.map((trip) => dip(trip, stays, moves)) };
}

/** A round trip's legs. A pool fallback has no download, so that leg is only the fall from the last GPU stay. */
function dip(trip, stays, moves) {
  const leg = (id) => (id == null ? undefined : moves.find((move) => move.copy.id === id));
  const [down, up] = [leg(trip.download_id), leg(trip.upload_id)];
  const before = down?.from ?? stays.findLast((stay) => isGpu(stay.device) && stay.start <= trip.start_ns);
  if (down && down.start > trip.start_ns) {
    // An inferred download happened at some time between the last sighting on the GPU and the first on the host.
    down.start = Math.max(trip.start_ns, down.from.start, down.from.sightings.at(-1)?.at_ns ?? 0);
    down.from.end = down.start;
  }
  const host = [down?.to, up?.from].filter(Boolean);
  for (const stay of host) stay.trip = true;
  return { trip, down, up, before, host };
}

/** `{stays, moves, dips}` of the whole trace. Tensors and copies with no flow number each stand alone. */
export function followFlows(trace) {
  const events = trace.spans.flatMap((span) => [
    ...span.copies
      .filter((copy) => copy.start_ns != null && copy.from_device && copy.to_device)
      .map((copy) => ({ at: copy.start_ns, flow: copy.flow ?? copy, copy })),
    ...span.tensors
      .filter((tensor) => tensor.at_ns != null && tensor.device)
      .map((tensor) => ({ at: tensor.at_ns, flow: tensor.flow ?? tensor, tensor: { ...tensor, model: span.model } })),
  ]);
  // An inferred copy is placed at the sighting that revealed it, and has to come first.
  events.sort((a, b) => a.at - b.at || Boolean(b.copy) - Boolean(a.copy));
  const trips = Map.groupBy(trace.round_trips, (trip) => trip.flow);
  const flows = [...Map.groupBy(events, (event) => event.flow)].map(([flow, own]) =>
    follow(own, trips.get(flow) ?? []),
  );
  return {
    stays: flows.flatMap((flow) => flow.stays),
    moves: flows.flatMap((flow) => flow.moves),
    dips: flows.flatMap((flow) => flow.dips).filter((found) => found.host.length),
  };
}
