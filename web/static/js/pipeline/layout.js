// Places a pipeline's steps in columns and lanes, and routes each tensor between them with as few crossings as it can.

const STEP = { width: 116, height: 78 };
const CALLER = { width: 84, height: 54 };
const CLIENT = { width: 52, height: 54 };
const [MARGIN, ROW_GAP, TRACK, LANE_PAD, LANE_GAP, TRIP_ROOM] = [12, 14, 20, 22, 26, 36];
const [MIN_GAP, MAX_GAP, CHARACTER, BEND, BEND_STEP] = [72, 190, 6.8, 12, 7];
const SEARCHED_WIRES = 8;
export const [FROM_CLIENT, TO_CLIENT] = ["/from", "/to"];

/** Tensors that go the same way share one wire. */
function bundle(wires) {
  const bundles = new Map();
  for (const wire of wires) {
    const key = JSON.stringify([
      wire.source,
      wire.target,
      wire.made_on,
      wire.carried_on,
      wire.taken_on,
      wire.round_trip,
    ]);
    const ends = { source: wire.source ?? FROM_CLIENT, target: wire.target ?? TO_CLIENT };
    if (!bundles.has(key)) bundles.set(key, { ...wire, ...ends, key, tensors: [] });
    bundles.get(key).tensors.push(wire);
  }
  return [...bundles.values()].map((wire) => {
    wire.tensors.sort((a, b) => b.bytes - a.bytes);
    return { ...wire, label: wire.tensors[0].tensor + (wire.tensors.length > 1 ? ` +${wire.tensors.length - 1}` : "") };
  });
}

/** Requests differ, so a step's usual column may not be right of all that feeds it. What is fed by a later step loops. */
function inColumns(steps, wires) {
  const boxes = new Map([[FROM_CLIENT, { id: FROM_CLIENT, device: "cpu", column: 0, ...CLIENT }]]);
  for (const step of steps) {
    const feeding = wires.filter((wire) => wire.target === step.id && boxes.has(wire.source));
    const column = Math.max(step.column, ...feeding.map((wire) => boxes.get(wire.source).column + 1));
    boxes.set(step.id, { id: step.id, device: step.device, step, column, ...(step.is_caller ? CALLER : STEP) });
  }
  const used = [...new Set([...boxes.values()].map((box) => box.column))].sort((a, b) => a - b);
  for (const box of boxes.values()) box.column = used.indexOf(box.column);
  return boxes.set(TO_CLIENT, { id: TO_CLIENT, device: "cpu", column: used.length, ...CLIENT });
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
    column.gap = Math.max(column.gap, labelWidth(wire) + 2 * BEND + (wire.way ? 2 * BEND_STEP : 0));
  }
  columns.at(-1).gap = 0;
  const needed = columns.reduce((sum, column) => sum + column.width + column.gap, 2 * MARGIN);
  const spare = Math.min(MAX_GAP / 2, Math.max(0, room - needed) / (columns.length - 1));
  let x = MARGIN;
  for (const column of columns) {
    [column.left, column.right] = [x, x + column.width];
    for (const box of column.boxes) box.x = x + (column.width - box.width) / 2;
    x = column.right + column.gap + spare;
  }
  return { columns, width: Math.max(room, columns.at(-1).right + MARGIN) };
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
    const top = y + LANE_PAD + overRoom;
    for (const stack of stacks) {
      let next = top + (tall - heightOf(stack)) / 2;
      // A dip starts at the bottom of its step, so no other step may stand there.
      for (const box of stack.sort((a, b) => trips.has(a.id) - trips.has(b.id))) {
        box.y = next;
        next += box.height + ROW_GAP;
      }
    }
    for (const wire of over) wire.track = top - wire.level * TRACK + 6;
    for (const wire of under) wire.track = top + tall + wire.level * TRACK;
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
    for (const [index, wire] of own.entries()) {
      const step = Math.min(TRACK, (box.height - 12) / own.length);
      wire[port] = box.y + box.height / 2 + (index - (own.length - 1) / 2) * step;
      // Of wires that turn the same way, the outer one turns first.
      const down = heading(wire) > wire[port];
      const outer = own.filter((other, at) => (down ? at > index : at < index) && heading(other) !== other[port]);
      wire[`${port}Bend`] = BEND + BEND_STEP * Math.min(4, outer.length);
    }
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
    if (isFree && y > box.y + 8 && y < box.y + box.height - 8) {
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

/** `room` is the width at hand. A pipeline that needs more is wider. */
export function layOut(pipeline, room) {
  const bundles = bundle(pipeline.wires);
  const boxes = inColumns(pipeline.steps, bundles);
  for (const wire of bundles) {
    [wire.from, wire.to] = [boxes.get(wire.source), boxes.get(wire.target)];
    if (wire.to.column - wire.from.column > 1) wire.way = wire.carried_on === "gpu" ? "above" : "below";
  }
  const wires = bundles.filter((wire) => wire.to.column > wire.from.column);
  const loops = bundles.filter((wire) => wire.to.column <= wire.from.column);
  const trips = Map.groupBy(pipeline.round_trips, (trip) => trip.step);
  const hasGpu =
    [...boxes.values()].some((box) => box.device === "gpu") || wires.some((wire) => wire.carried_on === "gpu");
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
  return { boxes, wires, loops, trips, ...placed };
}

export function labelOf({ label, way, target }) {
  if (way !== "cut") return label;
  return target === TO_CLIENT ? `${label} to the client` : `${label} from the client`;
}

const labelWidth = (wire) => Math.min(MAX_GAP, CHARACTER * labelOf(wire).length + 12);
