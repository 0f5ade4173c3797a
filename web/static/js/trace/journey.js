// The tensor's journey: a lane for each device, a line for each tensor, and a dip for each round trip.
import { viewUrl } from "../core/address.js";
import { html, svg } from "../core/dom.js";
import * as format from "../core/format.js";
import * as wording from "../views/wording.js";
import { copyTime, copyTip, leadingCopies, selectCopy } from "./copy-text.js";
import { HOST } from "./flows.js";
import { createLabelPlacer, layOutLanes } from "./journey-layout.js";
import { endOf } from "./rows.js";
import { gridLines } from "./time-axis.js";

// Beyond these, things are lines without a mark or a label. Zooming in brings them back.
const MARKED_COPIES = 60;
const CROWD = 150;
const MARKED_STAYS = 80;
const LABELLED_DIPS = 12;
const MARK_ROOM = 16;
// Data this much smaller than the largest is drawn thin, and its copies go without a label.
const SLIGHT_SHARE = 0.01;
// So that data which is seen only once still has a line.
const SHORTEST_STAY = 5;

function label(placer, style, texts, places) {
  const place = placer.place(texts, places);
  if (!place) return null;
  const line = (text, index) =>
    svg("tspan", { x: place.x, dy: index ? place.lineHeight : 0, class: index > 0 && "minor" }, text);
  return svg("text", { class: style, y: place.y, "text-anchor": place.anchor }, texts.map(line));
}

const sightingTip = (tensor) =>
  format.lines(
    `${tensor.name} ${format.tensorType(tensor)}`,
    format.dotted(format.bytes(tensor.bytes), format.device(tensor.device), tensor.zero_copy && "zero-copy"),
    `${wording.role(tensor.role)} of ${tensor.model}`,
  );

/** One path for each style, however many items there are. */
const strokes = (items, style, outline) =>
  [...Map.groupBy(items, (item) => style(item).filter(Boolean).join(" "))].map(([name, group]) =>
    svg("path", { class: name, d: group.map(outline).join("") }),
  );

export function drawJourney(flows, causes, scale, selectedCopy) {
  const { x, width } = scale;

  const placer = createLabelPlacer(width);
  const onScreen = (start, end) => x(end) >= 0 && x(start) <= width;
  const stays = flows.stays.filter((stay) => onScreen(stay.start, stay.end));
  const moves = flows.moves.filter(({ copy, start }) => onScreen(start, endOf(copy)));
  const crossings = moves.filter((move) => move.from !== move.to);
  const crowded = crossings.length > CROWD;
  const dips = crowded ? [] : flows.dips.filter(({ trip }) => onScreen(trip.start_ns, trip.end_ns));

  const { lanes, height, gapTop, gapHeight, y } = layOutLanes(flows, stays, scale);

  const ends = ({ copy, start, from, to }) => [x(start), y(from), x(endOf(copy)), y(to)];
  const gapMiddle = gapTop + gapHeight / 2;

  function dipCorners({ trip, down, up, before, host }) {
    const [start, end] = [x(trip.start_ns), x(trip.end_ns)];
    const fall = down ? ends(down) : [start, before ? y(before) : gapTop, start, y(host[0])];
    const rise = up ? ends(up) : [end, y(host[0]), end, gapTop];
    return { fall, rise };
  }

  const largest = flows.stays.reduce((most, stay) => Math.max(most, stay.bytes), 0);
  const isSlight = (size) => size < largest * SLIGHT_SHARE;
  const viaHost = ({ from, to }) => from !== to && (from.device === HOST || to.device === HOST);
  const xAt = (move, level) => {
    const [x1, y1, x2, y2] = ends(move);
    return x1 + (x2 - x1) * Math.min(1, Math.max(0, (level - y1) / (y2 - y1)));
  };

  const marked = new Set(
    leadingCopies(
      moves.map((move) => move.copy),
      MARKED_COPIES,
    ),
  );
  const markedMoves = moves.filter(({ copy }) => copy === selectedCopy || (!crowded && marked.has(copy)));
  // Marks and labels take their places in the order of their importance.
  markedMoves.sort((a, b) => b.copy.round_trip - a.copy.round_trip || b.copy.bytes - a.copy.bytes);
  const marks = new Map();
  for (const move of markedMoves) {
    const [x1, y1, x2, y2] = ends(move);
    const taken = (spot) =>
      [...marks.values()].some((other) => Math.hypot(other.x - spot.x, other.y - spot.y) < MARK_ROOM);
    const spots = viaHost(move)
      ? [0, 1, -1, 2, -2]
          .map((step) => gapMiddle + step * MARK_ROOM)
          .map((level) => ({ x: xAt(move, level), y: level }))
      : [{ x: (x1 + x2) / 2, y: (y1 + y2) / 2 }];
    marks.set(move, spots.find((spot) => !taken(spot)) ?? spots[0]);
    // A slanted line is kept clear piece by piece.
    for (let level = Math.min(y1, y2) + 2; level < Math.max(y1, y2) - 10; level += 8) {
      const edges = [xAt(move, level), xAt(move, level + 8)];
      placer.block(Math.min(...edges) - 3, Math.max(...edges) + 3, level, level + 8);
    }
  }

  function dipLabel(dip) {
    const { fall, rise } = dipCorners(dip);
    const centre = (Math.max(0, fall[2]) + Math.min(width, rise[0])) / 2;
    const away = format.duration(dip.trip.end_ns - dip.trip.start_ns);
    const text = `Round trip · ${dip.trip.evidence === "measured" ? away : format.approximately(away)}`;
    const inside = { x: centre, y: fall[3] - 9, anchor: "middle" };
    const below = { ...inside, y: fall[3] + 19 };
    return label(
      placer,
      "dip-label",
      [text],
      [inside, below, { ...below, x: fall[2], anchor: "start" }, { ...below, x: rise[0], anchor: "end" }],
    );
  }

  function copyLabel(move) {
    const { copy } = move;
    if (!viaHost(move) || (isSlight(copy.bytes) && !copy.round_trip && copy !== selectedCopy)) return null;
    const arrow = move.to.device === HOST ? "↓" : "↑";
    const title = format.dotted(
      `${arrow} ${format.bytes(copy.bytes)}`,
      copy.duration_ns != null && copyTime(copy),
      copy.evidence === "inferred" && "inferred",
    );
    const line = copy.line ?? causes.get(copy.id)?.place;
    const origin = line?.replace(/^([^/]+)\/\d+\//, "$1/") ?? (copy.by && `by ${wording.copier(copy.by)}`);
    const places = [0, -28, 28].flatMap((shift) => {
      const level = marks.get(move).y + shift;
      const edges = [xAt(move, level - 23), xAt(move, level + 23)];
      const sides = [
        { x: Math.min(...edges) - 10, anchor: "end" },
        { x: Math.max(...edges) + 10, anchor: "start" },
      ];
      return (arrow === "↑" ? sides.reverse() : sides).map((side) => ({ ...side, y: level - 3 }));
    });
    const style = ["copy-label", copy.round_trip && "trip", copy.evidence === "inferred" && "inferred"];
    const versions = [
      [title, origin],
      [title, line?.split("/").at(-1)],
    ].filter(([, second]) => second);
    for (const texts of [...versions, [title]]) {
      const placed = label(placer, style, texts, places);
      if (placed) return placed;
    }
    return null;
  }

  function stayLabel(stay) {
    const line = y(stay) + (stay.device === HOST ? 17 : -8);
    const [left, right] = [Math.max(2, x(stay.start)), Math.min(width - 2, x(stay.end))];
    const places = [
      { x: left + 5, anchor: "start" },
      { x: right - 6, anchor: "end" },
      { x: right + 7, anchor: "start" },
    ];
    return (
      stay.name &&
      label(
        placer,
        "stay-label",
        [stay.name],
        places.map((place) => ({ ...place, y: line })),
      )
    );
  }

  function copyMark(move) {
    const { copy } = move;
    const { x: cx, y: cy } = marks.get(move);
    const within = move.from === move.to;
    const style = [
      "copy-mark",
      copy.round_trip && "trip",
      copy.evidence === "inferred" && "inferred",
      within && "within",
    ];
    return svg(
      "a",
      {
        href: viewUrl(selectCopy(copy)),
        "data-view": true,
        "data-key": copy.id,
        "data-tip": copyTip(copy),
        "aria-label": copyTip(copy),
        "aria-current": copy === selectedCopy && "true",
      },
      svg("circle", { class: "halo", cx, cy, r: within ? 7 : 9 }),
      within
        ? svg("path", { class: style, d: `M${cx} ${cy - 4.5}l4.5 4.5l-4.5 4.5l-4.5 -4.5z` })
        : svg("circle", { class: style, cx, cy, r: copy.round_trip ? 5.5 : isSlight(copy.bytes) ? 3.5 : 4.5 }),
    );
  }

  const sighting = (stay) => (tensor) =>
    svg("circle", {
      class: ["sighting", format.isGpu(stay.device) && "gpu", stay.trip && "trip"],
      cx: x(tensor.at_ns),
      cy: y(stay),
      r: 2.5,
      "data-tip": sightingTip(tensor),
    });

  const detailed = stays.length <= MARKED_STAYS ? stays : [];
  const labels = [dips.slice(0, LABELLED_DIPS).map(dipLabel), markedMoves.map(copyLabel), detailed.map(stayLabel)];

  const picture = svg(
    "svg",
    {
      class: ["track", !detailed.length && "dense"],
      width,
      height,
      role: "group",
      "aria-label": "The tensor's journey",
    },
    lanes.map((lane) =>
      svg("rect", { class: ["lane", lane.device !== HOST && "gpu"], y: lane.top, width, height: lane.height }),
    ),
    gridLines(scale, height),
    dips.map((dip) => {
      const { fall, rise } = dipCorners(dip);
      return [
        svg("path", { class: "dip", d: `M${fall.join(" ")} ${rise.join(" ")}z` }),
        !dip.down && svg("path", { class: "crossing trip unseen-leg", d: `M${fall.join(" ")}` }),
        svg("path", { class: "stay trip", d: `M${fall.slice(2).join(" ")} ${rise.slice(0, 2).join(" ")}` }),
      ];
    }),
    strokes(
      stays,
      (stay) => ["stay", format.isGpu(stay.device) && "gpu", stay.trip ? "trip" : isSlight(stay.bytes) && "slight"],
      (stay) => `M${x(stay.start)} ${y(stay)}H${Math.max(x(stay.end), x(stay.start) + SHORTEST_STAY)}`,
    ),
    strokes(
      crossings,
      ({ copy }) => [
        "crossing",
        copy.round_trip ? "trip" : isSlight(copy.bytes) && "slight",
        copy.evidence === "inferred" && "inferred",
      ],
      (move) => `M${ends(move).join(" ")}`,
    ),
    detailed.map((stay) => stay.sightings.slice(0, MARKED_STAYS).map(sighting(stay))),
    labels,
    markedMoves.sort((a, b) => a.copy.start_ns - b.copy.start_ns).map(copyMark),
    crowded && [
      svg("rect", { class: "crowd", x: width / 2 - 150, y: gapMiddle - 13, width: 300, height: 26, rx: 13 }),
      svg(
        "text",
        { class: "stay-label", x: width / 2, y: gapMiddle + 4, "text-anchor": "middle" },
        `${format.count(crossings.length)} copies between devices. Drag to zoom in.`,
      ),
    ],
  );

  const laneName = ({ device, top, height: tall }) =>
    html(
      "div",
      { class: ["lane-name", device !== HOST && "gpu"], style: { top: `${top}px`, height: `${tall}px` } },
      html("strong", {}, device === HOST ? "Host" : format.device(device)),
      lanes.length === 1 && html("span", {}, "No tensor was seen on a GPU"),
    );
  return [html("div", { class: "lane-names" }, lanes.map(laneName)), picture];
}
