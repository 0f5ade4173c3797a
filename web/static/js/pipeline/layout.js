// Places a pipeline's steps in columns and lanes, and routes each tensor between them with as few crossings as it can.
import { textWidth } from "../views/names.js";
import { isUnknown, wireLines } from "./labels.js";

const STEP = { width: 106, height: 78 };
const CALLER = { width: 88, height: 64 };
const CLIENT = { width: 52, height: 54 };
const PORT = { width: 92, height: 60 };
// A track has room for a wire, with a line of text above it and one below.
const [MARGIN, ROW_GAP, TRACK, LANE_PAD, LANE_GAP, TRIP_ROOM] = [10, 14, 34, 22, 26, 36];
const [MIN_GAP, MAX_GAP, BEND, BEND_STEP] = [28, 190, 8, 7];
const SEARCHED_WIRES = 8;
const [FROM_CLIENT, TO_CLIENT] = ["/from", "/to"];

/** Tensors that go the same way share one wire. */
function bundle(wires) {
  const keyOf = (wire) =>
    JSON.stringify([
      wire.source,
      wire.target,
      wire.made_on,
      wire.carried_on,
      wire.taken_on,
      wire.round_trip,
      isUnknown(wire),
    ]);
  return [...Map.groupBy(wires, keyOf)].map(([key, tensors]) => ({
    ...tensors[0],
    source: tensors[0].source ?? FROM_CLIENT,
    target: tensors[0].target ?? TO_CLIENT,
    toClient: tensors[0].target === null,
    key,
    tensors: tensors.sort((a, b) => b.bytes - a.bytes),
  }));
}

/** Requests differ, so a step's usual column may not be right of all that feeds it. Returns them with such columns. */
export function inOrder(steps, wires) {
  const columns = new Map();
  for (const step of steps) {
    const feeding = wires.filter((wire) => wire.target === step.id && columns.has(wire.source));
    columns.set(step.id, Math.max(step.column, ...feeding.map((wire) => columns.get(wire.source) + 1)));
  }
  const used = [...new Set(columns.values())].sort((a, b) => a - b);
  return steps.map((step) => ({ ...step, column: used.indexOf(columns.get(step.id)) + 1 }));
}

/** The boxes of one row, and its wires with their ends. */
function connect({ steps, ports, wires: given, isFirst, isLast }) {
  const wires = bundle(given);
  const [first, last] = [Math.min, Math.max].map((pick) => pick(...steps.map((step) => step.column)));
  const boxes = new Map();
  function add(id, column, size, more) {
    const ends = ["source", "target"].map((end) => wires.filter((wire) => wire[end] === id).length);
    boxes.set(id, { id, column, ...size, height: Math.max(size.height, Math.max(...ends) * TRACK + 4), ...more });
  }
  if (isFirst || wires.some((wire) => wire.source === FROM_CLIENT))
    add(FROM_CLIENT, first - 1, CLIENT, { device: "cpu" });
  for (const step of steps) add(step.id, step.column, step.is_caller ? CALLER : STEP, { device: step.device, step });
  for (const port of ports)
    add(port.id, port.side === "from" ? first - 1 : last + 1, PORT, { device: port.device, port });
  if (isLast || wires.some((wire) => wire.toClient)) add(TO_CLIENT, last + 1, CLIENT, { device: "cpu" });
  const start = Math.min(...[...boxes.values()].map((box) => box.column));
  for (const box of boxes.values()) box.column -= start;
  for (const wire of wires) {
    [wire.from, wire.to] = [boxes.get(wire.source), boxes.get(wire.target)];
    if (wire.to.column - wire.from.column > 1) wire.way = wire.carried_on === "gpu" ? "above" : "below";
    wire.widths = new Map();
  }
  return { boxes, wires };
}

function labelWidth(wire) {
  const isCut = wire.way === "cut";
  if (!wire.widths.has(isCut)) {
    const [above, below] = wireLines(wire);
    wire.widths.set(isCut, Math.min(MAX_GAP, Math.max(textWidth(above, "600 11px"), textWidth(below, "10px")) + 6));
  }
  return wire.widths.get(isCut);
}

function placeAcross(boxes, wires, room) {
  const columns = [];
  for (const box of boxes.values()) {
    columns[box.column] ??= { boxes: [], width: 0, gap: MIN_GAP };
    columns[box.column].boxes.push(box);
    columns[box.column].width = Math.max(columns[box.column].width, box.width);
  }
  for (const wire of wires.filter((wire) => !wire.way || wire.way === "cut")) {
    const column = columns[wire.source === FROM_CLIENT ? wire.to.column - 1 : wire.from.column];
    const beside = wires.filter((other) => other.from.column === wire.from.column || other.to === wire.to).length - 1;
    column.gap = Math.max(column.gap, labelWidth(wire) + BEND + 2 + Math.min(4, beside + !!wire.way) * BEND_STEP);
  }
  columns.at(-1).gap = 0;
  const needed = columns.reduce((sum, column) => sum + column.width + column.gap, 2 * MARGIN);
  const spare = Math.min(MAX_GAP / 2, Math.max(0, room - needed) / Math.max(1, columns.length - 1));
  let x = MARGIN;
  for (const column of columns) {
    [column.left, column.right] = [x, x + column.width];
    for (const box of column.boxes) box.x = x + (column.width - box.width) / 2;
    x = column.right + column.gap + spare;
  }
  return { columns, width: Math.max(room, columns.at(-1).right + MARGIN) };
}

export function widthOf(row) {
  const { boxes, wires } = connect(row);
  return placeAcross(boxes, wires, 0).width;
}

/** Each lane has tracks for long wires above its steps and below them. Shorter wires lie nearer to the steps. */
function placeDown(columns, wires, { hasGpu, trips }) {
  const lanes = {};
  let y = 0;
  for (const device of hasGpu ? ["gpu", "cpu"] : ["cpu"]) {
    const stacks = columns.map((column) => column.boxes.filter((box) => box.device === device));
    const heightOf = (stack) => stack.reduce((sum, box) => sum + box.height + ROW_GAP, -ROW_GAP);
    const tall = Math.max(CLIENT.height, ...stacks.map(heightOf));
    const tracks = (way) => {
      const own = wires.filter((wire) => wire.carried_on === device && wire.way === way);
      const taken = [];
      for (const wire of own.sort((a, b) => a.to.column - a.from.column - (b.to.column - b.from.column))) {
        const beside = taken.filter(
          (other) => other.from.column < wire.to.column && wire.from.column < other.to.column,
        );
        wire.level = Math.max(0, ...beside.map((other) => other.level)) + 1;
        taken.push(wire);
      }
      return [own, Math.max(0, ...own.map((wire) => wire.level)) * TRACK];
    };
    const [[over, overRoom], [under, underRoom]] = [tracks("above"), tracks("below")];
    const top = y + (hasGpu ? LANE_PAD : LANE_PAD / 2) + overRoom;
    for (const stack of stacks) {
      let next = top + (tall - heightOf(stack)) / 2;
      // A dip starts at the bottom of its step, so no other step may stand there.
      for (const box of stack.sort((a, b) => trips.has(a.id) - trips.has(b.id))) {
        box.y = next;
        next += box.height + ROW_GAP;
      }
    }
    for (const wire of over) wire.track = top - wire.level * TRACK + 14;
    for (const wire of under) wire.track = top + tall + wire.level * TRACK - 12;
    const bottom = top + tall + underRoom + (device === "cpu" && trips.size ? TRIP_ROOM : 0) + LANE_PAD / 2;
    lanes[device] = { device, top: y, bottom, middle: top + tall / 2, below: top + tall + underRoom };
    y = bottom + LANE_GAP;
  }
  return lanes;
}

/** Wires leave and enter a box in the order of where they are going, so that they do not cross at its side. */
function spread(wires, end, port, heading) {
  for (const box of new Set(wires.map((wire) => wire[end]))) {
    const own = wires.filter((wire) => wire[end] === box).sort((a, b) => heading(a) - heading(b));
    const step = Math.min(TRACK, (box.height - 4) / own.length);
    for (const [index, wire] of own.entries())
      wire[port] = box.y + box.height / 2 + (index - (own.length - 1) / 2) * step;
  }
}

/** Of a column's wires that turn the same way, the outer one turns first. */
function bend(wires, end, port, otherPort) {
  const heading = (wire) => wire.track ?? wire[otherPort];
  const wayOf = (wire) => Math.sign(heading(wire) - wire[port]);
  for (const wire of wires) {
    const way = wayOf(wire);
    const alike = wires.filter((other) => other[end].column === wire[end].column && wayOf(other) === way);
    const outer = alike.filter(
      (other) => way * other[port] > way * wire[port] && way * other[port] <= way * heading(wire),
    );
    wire[`${port}Bend`] = BEND + BEND_STEP * Math.min(4, outer.length);
  }
}

/** A wire that nearly runs level does so, if that keeps the order at its ends. */
function straighten(wire, wires) {
  for (const [end, port, y] of [
    ["to", "in", wire.out],
    ["from", "out", wire.in],
  ]) {
    const box = wire[end];
    const others = wires.filter((other) => other !== wire && other[end] === box);
    const isFree = others.every((other) => (other[port] - y) * Math.sign(other[port] - wire[port]) >= TRACK - 4);
    if (isFree && y > box.y + 4 && y < box.y + box.height - 4) {
      wire[port] = y;
      return;
    }
  }
}

function pointsOf(wire, columns, hostY) {
  const [start, end] = [wire.from.x + wire.from.width, wire.to.x];
  const [first, last] = [columns[wire.from.column].right + wire.outBend, columns[wire.to.column].left - wire.inBend];
  if (wire.way === "cut" && wire.target === TO_CLIENT) {
    wire.run = { from: first, to: first + labelWidth(wire), y: wire.track };
    return [
      [start, wire.out],
      [first, wire.out],
      [first, wire.track],
      [wire.run.to, wire.track],
    ];
  }
  if (wire.way === "cut") {
    wire.run = { from: last - labelWidth(wire), to: last, y: wire.track };
    return [
      [wire.run.from, wire.track],
      [last, wire.track],
      [last, wire.in],
      [end, wire.in],
    ];
  }
  // Without a track, it runs level with the end that is in the lane where it is carried.
  const staysLevel = wire.from.device === wire.carried_on && wire.to.device !== wire.carried_on;
  const level = wire.track ?? (staysLevel ? wire.out : wire.in);
  wire.run = { from: level === wire.out ? start : first, to: level === wire.in ? end - 8 : last, y: level };
  const dipsAtItsEnd = wire.way && wire.carried_on === "gpu" && wire.taken_on === "cpu" && wire.to.device === "gpu";
  const down = columns[wire.to.column - 1].right + BEND / 2;
  const onward = dipsAtItsEnd
    ? [
        [down, level],
        [down, hostY],
        [last, hostY],
      ]
    : [[last, level]];
  return [[start, wire.out], [first, wire.out], [first, level], ...onward, [last, wire.in], [end, wire.in]];
}

function route(columns, wires, lanes) {
  const middle = (box) => box.y + box.height / 2;
  for (const wire of wires.filter((wire) => !wire.way)) {
    const onHost = [wire.carried_on, wire.taken_on].includes("cpu");
    wire.track = wire.from.device === "gpu" && wire.to.device === "gpu" && onHost ? lanes.cpu.middle : null;
  }
  for (const wire of wires.filter((wire) => wire.way === "cut"))
    wire.track = lanes.cpu.middle + (wire.target === TO_CLIENT ? -TRACK : TRACK);
  const leaving = wires.filter((wire) => wire.way !== "cut" || wire.source !== FROM_CLIENT);
  const arriving = wires.filter((wire) => wire.way !== "cut" || wire.target !== TO_CLIENT);
  spread(leaving, "from", "out", (wire) => wire.track ?? middle(wire.to));
  spread(arriving, "to", "in", (wire) => wire.track ?? middle(wire.from));
  for (const wire of wires.filter((wire) => wire.track === null)) straighten(wire, wires);
  bend(leaving, "from", "out", "in");
  bend(arriving, "to", "in", "out");
  for (const wire of wires) wire.points = pointsOf(wire, columns, lanes.cpu.middle);
}

function dipsOf(boxes, trips, lanes) {
  return [...trips]
    .filter(([id, own]) => own.some((trip) => trip.inside) && boxes.get(id).device === "gpu")
    .map(([id]) => {
      const { x, y, width, height } = boxes.get(id);
      const [top, bottom] = [y + height, lanes.cpu.middle];
      return {
        key: id,
        points: [
          [x + 18, top],
          [x + 26, bottom],
          [x + width - 26, bottom],
          [x + width - 18, top],
        ],
      };
    });
}

function crossings(lines) {
  const side = ([ax, ay], [bx, by], [x, y]) => Math.sign((bx - ax) * (y - ay) - (by - ay) * (x - ax));
  const cross = ([a, b], [c, d]) => side(a, b, c) * side(a, b, d) < 0 && side(c, d, a) * side(c, d, b) < 0;
  const segments = lines.map(({ points }) => points.slice(1).map((point, index) => [points[index], point]));
  let count = 0;
  for (const [index, own] of segments.entries())
    for (const others of segments.slice(index + 1))
      for (const one of own) count += others.filter((other) => cross(one, other)).length;
  return count;
}

/**
 * A wire that skips a column passes above the steps or below them. If it would still cross others, one to or from the
 * client is cut short. Changing one wire, or two together, solves the usual cases.
 */
function untangle(wires, arrange) {
  const long = wires.filter((wire) => wire.way).slice(0, SEARCHED_WIRES);
  const canCut = (wire) => (wire.source === FROM_CLIENT) !== (wire.target === TO_CLIENT) && !wire.round_trip;
  const singles = long.flatMap((wire) =>
    ["above", "below", ...(canCut(wire) ? ["cut"] : [])].map((way) => [wire, way]),
  );
  const pairs = singles.flatMap((one, at) => singles.slice(at + 1).map((other) => [one, other]));
  const cost = () => arrange() + wires.filter((wire) => wire.way === "cut").length / 2;
  let least = cost();
  for (const change of wires.length > 4 * SEARCHED_WIRES ? [] : [...singles.map((one) => [one]), ...pairs]) {
    if (!least) break;
    const before = long.map((wire) => wire.way);
    for (const [wire, way] of change) wire.way = way;
    const now = cost();
    if (now < least) least = now;
    else for (const [at, wire] of long.entries()) wire.way = before[at];
  }
}

/** One row of a pipeline. `room` is the width at hand, and a row that needs more is wider. */
export function layOut(row, room, hasGpu) {
  const { boxes, wires } = connect(row);
  const trips = Map.groupBy(row.round_trips, (trip) => trip.step);
  let placed;
  const arrange = () => {
    const { columns, width } = placeAcross(boxes, wires, room);
    const lanes = placeDown(columns, wires, { hasGpu, trips });
    route(columns, wires, lanes);
    placed = { lanes, dips: dipsOf(boxes, trips, lanes), width, height: lanes.cpu.bottom };
    return crossings([...wires, ...placed.dips]);
  };
  untangle(wires, arrange);
  arrange();
  return { boxes, wires, trips, ...placed };
}
