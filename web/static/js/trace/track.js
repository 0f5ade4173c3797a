// The picture in one row of the waterfall. A folded loop is drawn as its calls are, in a lane for each that overlap.
import { svg } from "../core/dom.js";
import * as format from "../core/format.js";
import { textWidth } from "../views/names.js";
import * as wording from "../views/wording.js";
import { copyTip } from "./copy-text.js";
import { criticalOf, lookInSpan, timelineOf, totalOf } from "./phases.js";
import { endOf, errorOf, spansUnder } from "./rows.js";
import { responsesOf, stallsOf } from "./streams.js";
import { gridLines } from "./time-axis.js";

const BAR = { top: 7, height: 13 };
const CRITICAL = { top: 3, height: 2.5 };
const TICK_HEIGHT = 7;
const BELOW = 10;
// Of the calls in a loop that overlap: the height of each, and of all.
const LANE = { height: 8, most: 56 };
// With more copies than this in a row, they are drawn as one shape.
const SEPARATE_COPIES = 24;
const STALL_MARGIN = 20;

/**
 * One path for any number of intervals, each at least `least` wide. Those that touch on screen are joined. With no
 * least width, intervals under a pixel shade it by their share, so a dense loop is no darker than it should be.
 */
function blocks(items, scale, { top, height }, least = 1.5) {
  const runs = [];
  for (const item of items.toSorted((a, b) => a.start_ns - b.start_ns)) {
    const left = scale.x(item.start_ns);
    const right = Math.max(left + least, scale.x(endOf(item)));
    if (right < 0 || left > scale.width) continue;
    if (runs.length && left <= runs.at(-1).right) runs.at(-1).right = Math.max(runs.at(-1).right, right);
    else runs.push({ left, right });
  }
  return runs.map(({ left, right }) => `M${left} ${top}H${right}v${height}H${left}z`).join("");
}

/** One path for any number of marks, of which each pixel gets one at most. */
const marksAt = (times, scale, shape) =>
  [...new Set(times.map((ns) => Math.round(scale.x(ns))))]
    .filter((x) => x >= 0 && x <= scale.width)
    .map(shape)
    .join("");

function copyTicks(copies, scale, top) {
  const style = (copy) => [
    "copy-tick",
    copy.round_trip && "trip",
    copy.direction === "d2d" && "within",
    copy.evidence === "inferred" && "inferred",
  ];
  const groups = Map.groupBy(copies, (copy) => (copies.length > SEPARATE_COPIES ? style(copy).join() : copy));
  return [...groups.values()].map((group) =>
    svg("path", {
      class: style(group[0]),
      d: blocks(group, scale, { top, height: TICK_HEIGHT }, 4),
      "data-tip": group.length === 1 && copyTip(group[0]),
    }),
  );
}

const middleOf = (band) => band.top + band.height / 2;

function brackets(calls, scale, band) {
  const [middle, reach] = [middleOf(band), band.height * 0.3];
  const bracket = (call) => {
    const [left, right] = [scale.x(call.start_ns), scale.x(endOf(call))];
    if (right - left < 6) return `M${left} ${middle}H${Math.max(right, left + 1)}`;
    return `M${left} ${middle - reach}v${2 * reach}M${left} ${middle}H${right}m0 ${-reach}v${2 * reach}`;
  };
  return calls.length > 0 && svg("path", { class: "call", d: calls.map(bracket).join("") });
}

function bars(spans, scale, band, least, withTips) {
  const thin = { top: band.top + band.height * 0.2, height: band.height * 0.6 };
  return [...Map.groupBy(spans.flatMap(timelineOf), (part) => part.phase)].map(([phase, parts]) =>
    svg("path", {
      class: ["bar phase", lookInSpan(phase)],
      d: blocks(parts, scale, ["queued", "filling"].includes(lookInSpan(phase)) ? thin : band, least),
      "data-tip": withTips && format.lines(wording.phase(phase), format.duration(totalOf(parts))),
    }),
  );
}

/** Only an outline, since the bar within says what the model did meanwhile. */
function stall(gap, scale, band) {
  const [left, right] = [Math.max(0, scale.x(gap.start_ns)), Math.min(scale.width, scale.x(endOf(gap)))];
  const [middle, took] = [(left + right) / 2, format.duration(gap.duration_ns)];
  const width = textWidth(`stall ${took}`);
  return [
    svg("path", { class: "stall", d: blocks([gap], scale, band), "data-tip": `No response for\n${took}` }),
    band === BAR &&
      right - left > width + STALL_MARGIN && [
        svg("rect", { class: "stall-plate", x: middle - width / 2, y: band.top, width, height: band.height }),
        svg(
          "text",
          { class: "stall-label", x: middle, y: middleOf(band) + 4, "text-anchor": "middle" },
          `stall ${took}`,
        ),
      ],
  ];
}

function responses(span, scale) {
  const d = marksAt(responsesOf(span), scale, (x) => `M${x} ${middleOf(BAR)}h0`);
  const tip = format.lines(
    format.plural(span.responses, "response"),
    `The first after ${format.duration(span.first_response_ns)}`,
  );
  return d && [svg("path", { class: "responses rim", d, "data-tip": tip }), svg("path", { class: "responses", d })];
}

function failures(rows, scale, band) {
  const cross = (x) => `M${x - 3} ${middleOf(band) - 3}l6 6m0 -6l-6 6`;
  return [...Map.groupBy(rows.filter(errorOf), (row) => row.handled)].map(([handled, failed]) => {
    const d = marksAt(failed.map(endOf), scale, cross);
    return [svg("path", { class: "failure rim", d }), svg("path", { class: ["failure", handled && "handled"], d })];
  });
}

function lane(rows, scale, band, inLoop) {
  const spans = rows.map((row) => row.span).filter(Boolean);
  const isSliver = !inLoop && spans.length > 0 && scale.x(endOf(spans[0])) - scale.x(spans[0].start_ns) < 1.5;
  // The stretches of an older trace overlap, so their sums would be wrong.
  const withTips = !inLoop && spans[0]?.timeline.length > 0;
  return [
    brackets(rows.map((row) => row.call).filter(Boolean), scale, band),
    bars(spans, scale, band, isSliver ? 1.5 : 0, withTips),
    spans.flatMap(stallsOf).map((gap) => stall(gap, scale, band)),
    !inLoop && spans.map((span) => responses(span, scale)),
    failures(rows, scale, band),
  ];
}

/** `away` has the times in which data was on a round trip. */
export function track(row, scale, away) {
  const lanes = row.loop ? row.lanes : [[row]];
  const pitch = Math.min(LANE.height, LANE.most / lanes.length);
  const band = (index) => (lanes.length > 1 ? { top: BAR.top + index * pitch, height: pitch * 0.85 } : BAR);
  const bottom = BAR.top + (lanes.length > 1 ? lanes.length * pitch : BAR.height);
  const height = Math.ceil(bottom + BELOW);
  const spans = row.loop ? (row.open ? [] : spansUnder(row)) : [row.span].filter(Boolean);
  const copies = spans.flatMap((span) => span.copies).filter((copy) => copy.start_ns != null);
  const critical = blocks(spans.flatMap(criticalOf), scale, CRITICAL, 0);
  const right = scale.x(Math.max(endOf(row), row.span ? endOf(row.span) : 0));
  return svg(
    "svg",
    { class: "track", width: scale.width, height, "aria-hidden": "true" },
    svg("path", { class: "trip-band", d: blocks(away, scale, { top: 0, height }) }),
    gridLines(scale, height),
    lanes.map((rows, index) => lane(rows, scale, band(index), row.loop)),
    critical && svg("path", { class: "critical-path", d: critical }),
    copyTicks(copies, scale, bottom + 1),
    right > 0 &&
      right < scale.width &&
      svg("text", { x: right + 8, y: (BAR.top + bottom) / 2 + 4 }, format.duration(row.duration_ns)),
  );
}
