// Gives each stay a track in its device's lane, and finds room for labels.
import { isGpu } from "../core/format.js";
import { textWidth } from "../views/names.js";
import { HOST } from "./flows.js";

const TRACK = 27;
const MAX_TRACKS = 6;
const NAMED_STAYS = 40;
// More tracks would not tell this many stays apart.
const CROWD = { stays: 200, tracks: 2 };
const LANE_PADDING = 12;
const HOST_GAP = 84;
const GPU_GAP = 24;
const LABEL_GAP = 6;
const LINE_HEIGHT = 14;

/** Track 0 is the one nearest the gap between host and GPUs. Round trips get it first, so that they cross nothing. */
function assignTracks(stays, scale, first) {
  const most = stays.length > CROWD.stays ? CROWD.tracks : MAX_TRACKS;
  const tracks = [];
  const room = (stay) => {
    const left = scale.x(stay.start);
    // With more stays than could be named, only the lines need room.
    const name = stays.length > NAMED_STAYS ? 0 : textWidth(stay.name ?? "") + 8;
    return [left - 4, Math.max(scale.x(stay.end), left + name) + 4];
  };
  const placed = new Map();
  for (const stay of stays.toSorted((a, b) => first.has(b) - first.has(a) || a.start - b.start)) {
    const [left, right] = room(stay);
    let index = tracks.findIndex((taken) => taken.every(([from, to]) => right <= from || left >= to));
    if (index < 0 && tracks.length < most) index = tracks.push([]) - 1;
    if (index < 0) index = placed.size % most;
    else tracks[index].push([left, right]);
    placed.set(stay, index);
  }
  return { placed, count: Math.max(1, tracks.length) };
}

/** `{lanes, height, gapTop, y(stay)}`, with the GPUs above the host. Only `visible` stays take up room. */
export function layOutLanes({ stays, dips }, visible, scale) {
  const shown = Map.groupBy(visible, (stay) => stay.device);
  const byDevice = Map.groupBy(stays, (stay) => stay.device);
  const gpus = [...byDevice.keys()].filter(isGpu).sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const first = new Set(dips.flatMap((dip) => [dip.before, ...dip.host, dip.up?.to]));
  const heights = new Map();
  const lanes = [];
  let top = 0;
  for (const device of [...gpus, HOST]) {
    if (lanes.length) top += device === HOST ? HOST_GAP : GPU_GAP;
    const { placed, count } = assignTracks(shown.get(device) ?? [], scale, first);
    const height = count * TRACK + 2 * LANE_PADDING;
    for (const stay of byDevice.get(device) ?? []) {
      const inset = LANE_PADDING + 4 + (placed.get(stay) ?? 0) * TRACK;
      heights.set(stay, device === HOST ? top + inset : top + height - inset);
    }
    lanes.push({ device, top, height });
    top += height;
  }
  return {
    lanes,
    height: top,
    gapTop: lanes.at(-1).top - HOST_GAP,
    gapHeight: HOST_GAP,
    y: (stay) => heights.get(stay),
  };
}

/** Returns a function that takes the first free one of some places for a label, or gives null. */
export function createLabelPlacer(width) {
  const taken = [];
  const free = (box) =>
    box.left >= 2 &&
    box.right <= width - 2 &&
    taken.every(
      (other) => box.right < other.left || box.left > other.right || box.bottom <= other.top || box.top >= other.bottom,
    );
  return {
    block: (left, right, top, bottom) => taken.push({ left, right, top, bottom }),
    place(texts, places) {
      const size = Math.max(...texts.map((text) => textWidth(text)));
      for (const { x, y, anchor } of places) {
        const left = x - size * { start: 0, middle: 0.5, end: 1 }[anchor];
        const box = { left, right: left + size, top: y - 11, bottom: y - 11 + texts.length * LINE_HEIGHT };
        if (!free(box)) continue;
        taken.push({ ...box, left: box.left - LABEL_GAP, right: box.right + LABEL_GAP });
        return { x, y, anchor, lineHeight: LINE_HEIGHT };
      }
      return null;
    },
  };
}
