// One row for each span or call, with its waits and copies.
import { html, icon, svg } from "../core/dom.js";
import * as format from "../core/format.js";
import { badge, tripBadge, viewLink } from "../views/widgets.js";
import { copyTip } from "./copy-text.js";
import { endOf, everyRow, queueOf } from "./rows.js";
import { gridLines } from "./time-axis.js";

const HEIGHT = 30;
const BAR = { top: 6, height: 13 };
const QUEUE = { top: 10, height: 5 };
const TICK = { top: 20, height: 7 };
// With more copies than this in a row, they are drawn as one shape.
const SEPARATE_COPIES = 24;

/** One path for any number of intervals. Those that touch on screen are joined. */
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

function copyTicks(copies, scale) {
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
      d: blocks(group, scale, TICK, 4),
      "data-tip": group.length === 1 && copyTip(group[0]),
    }),
  );
}

const spansOf = (row) =>
  (row.loop && !row.open ? everyRow(row.children) : [row]).map((entry) => entry.span).filter(Boolean);

function track(row, scale, trips) {
  const { span, call } = row;
  const middle = BAR.top + BAR.height / 2;
  const [left, right] = [scale.x(row.start_ns), scale.x(Math.max(endOf(row), span ? endOf(span) : 0))];
  const failed = span?.error || call?.error;
  const copies = spansOf(row)
    .flatMap((entry) => entry.copies)
    .filter((copy) => copy.start_ns != null);
  const firstResponse = span?.first_response_ns != null && scale.x(span.start_ns + span.first_response_ns);
  return svg(
    "svg",
    { class: "track", width: scale.width, height: HEIGHT, "aria-hidden": "true" },
    svg("path", { class: "trip-band", d: trips }),
    gridLines(scale, HEIGHT),
    call &&
      svg("path", {
        class: ["call", failed && "failed"],
        d: `M${left} ${middle - 4}v8m0 -4H${scale.x(endOf(call))}m0 -4v8`,
      }),
    row.loop && svg("path", { class: "bar own", d: blocks(row.children, scale, BAR, 0.6) }),
    span?.queue_ns > 0 &&
      svg("path", {
        class: "bar queued",
        d: blocks([queueOf(span)], scale, QUEUE, 0),
        "data-tip": `In the queue\n${format.duration(span.queue_ns)}`,
      }),
    span &&
      svg("path", {
        // An ensemble has no code of its own, and only waits for its steps.
        class: ["bar", span.backend === "ensemble" ? "waiting" : "own", failed && "failed"],
        d: blocks([span], scale, BAR),
      }),
    span && svg("path", { class: "bar waiting", d: blocks(span.calls, scale, BAR, 0) }),
    firstResponse &&
      svg("circle", {
        class: "first-response",
        cx: firstResponse,
        cy: middle,
        r: 3.5,
        "data-tip": `First response\n${format.duration(span.first_response_ns)}`,
      }),
    copyTicks(copies, scale),
    right > 0 && right < scale.width && svg("text", { x: right + 7, y: middle + 4 }, format.duration(row.duration_ns)),
  );
}

function label(row, selected) {
  const name = html("span", { class: "name" }, row.model);
  const members = row.loop ? everyRow(row.children) : [row];
  const marks = [
    members.some((entry) => entry.span?.copies.some((copy) => copy.round_trip)) && tripBadge(),
    members.some((entry) => entry.span?.error || entry.call?.error) && badge("critical", "error"),
    row.span?.cancelled && badge("", "cancelled"),
    row.span?.refused && badge("", "refused"),
    row.span?.cached && badge("", "from the cache"),
    row.span?.rescheduled && badge("", "rescheduled"),
    row.span?.join === "inferred" && badge("inferred", "joined by id"),
    html("span", { class: "unseen" }, format.duration(row.duration_ns)),
  ];
  const attributes = { class: "row-label", style: { "--depth": Math.min(row.depth, 8) } };
  if (row.more)
    return html(
      "button",
      { ...attributes, type: "button", "data-more": row.more },
      `Show more (${format.count(row.left)} left)`,
    );
  if (row.loop) {
    const count = badge("loop", `×${format.count(row.children.length)}`);
    return html(
      "button",
      { ...attributes, type: "button", "data-loop": row.key, "aria-expanded": String(row.open) },
      icon("chevron"),
      name,
      count,
      marks,
    );
  }
  return viewLink({ row: row.key, copy: null }, { ...attributes, "aria-current": selected && "true" }, name, marks);
}

export function drawWaterfall(rows, trace, scale, selectedKey) {
  const away = trace.round_trips.filter((trip) => trip.start_ns != null && trip.end_ns != null);
  const trips = blocks(
    away.map((trip) => ({ start_ns: trip.start_ns, duration_ns: trip.end_ns - trip.start_ns })),
    scale,
    { top: 0, height: HEIGHT },
  );
  return rows.map((row) =>
    html(
      "div",
      { class: ["track-row", row.key === selectedKey && "selected"], "data-key": row.key },
      label(row.more ? { ...row, children: [] } : row, row.key === selectedKey),
      !row.more && track(row, scale, trips),
    ),
  );
}
