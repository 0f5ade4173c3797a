// A pipeline that is too wide goes on in another row. A wire between rows ends at a port that names its other end.
import { inOrder, widthOf } from "./layout.js";

function rowOf(pipeline, steps, isFirst, isLast) {
  const byId = new Map(pipeline.steps.map((step) => [step.id, step]));
  const own = new Set(steps.map((step) => step.id));
  const ports = new Map();
  function end(id, side) {
    if (id === null || own.has(id)) return id;
    const port = { ...byId.get(id), id: `/${side} ${id}`, stands: byId.get(id), side, column: 0 };
    return ports.set(port.id, port) && port.id;
  }
  const wires = pipeline.wires
    .filter(({ source, target }) => own.has(source) || own.has(target) || (isFirst && !source && !target))
    .map((wire) => ({ ...wire, source: end(wire.source, "from"), target: end(wire.target, "to") }));
  const trips = pipeline.round_trips.filter((trip) => own.has(trip.step));
  return { steps, ports: [...ports.values()], wires, round_trips: trips, isFirst, isLast };
}

/** The fewest rows that are each within `room`, and the wires that lead back to an earlier step. */
export function wrap(whole, room) {
  const steps = inOrder(whole.steps, whole.wires);
  const column = new Map(steps.map((step) => [step.id, step.column]));
  const loops = whole.wires.filter(
    ({ source, target }) => source && target && column.get(target) <= column.get(source),
  );
  const pipeline = { ...whole, steps, wires: whole.wires.filter((wire) => !loops.includes(wire)) };
  const columns = Math.max(...column.values());
  for (let count = 1; ; count++) {
    const rowFor = (step) => Math.floor(((step.column - 1) * count) / columns);
    const parts = [...Map.groupBy(steps, rowFor)].sort(([a], [b]) => a - b);
    const rows = parts.map(([at, own]) => rowOf(pipeline, own, at === 0, at === count - 1));
    if (2 * count >= columns || rows.every((row) => widthOf(row) <= room)) return { rows, loops };
  }
}
