// One row for each span, call or loop: its name, what is notable about it, and its track.
import { html, icon } from "../core/dom.js";
import * as format from "../core/format.js";
import { shortenable } from "../views/names.js";
import { badge, tripBadge, viewLink } from "../views/widgets.js";
import * as wording from "../views/wording.js";
import { timeByPhase } from "./phases.js";
import { errorOf, spansUnder } from "./rows.js";
import { stallsOf } from "./streams.js";
import { track } from "./track.js";

function errorBadges(row) {
  const failed = (row.loop ? row.children : [row]).filter(errorOf);
  return [...Map.groupBy(failed, (one) => one.handled)].map(([handled, { length }]) =>
    badge(
      handled ? "warning" : "critical",
      row.loop ? `${format.count(length)} failed` : "error",
      handled && ", handled",
    ),
  );
}

function marks(row) {
  const { span, call } = row;
  const spans = row.loop ? spansUnder(row) : [span].filter(Boolean);
  return [
    row.loop && badge("loop", `×${format.count(row.children.length)}`),
    row.loop && row.lanes.length > 1 && badge("loop", `${format.count(row.lanes.length)} at once`),
    spans.some((one) => one.copies.some((copy) => copy.round_trip)) && tripBadge(),
    errorBadges(row),
    spans.some((one) => stallsOf(one).length > 0) && badge("warning", "stalled"),
    span?.batch_size > 1 && badge("", `batch of ${format.count(span.batch_size)}`),
    call?.shared && badge("", "shared call"),
    span?.cancelled && badge("", "cancelled"),
    span?.refused && badge("", "refused"),
    span?.cached && badge("", "from the cache"),
    span?.rescheduled && badge("", "rescheduled"),
    span?.join === "inferred" && badge("inferred", "joined by id"),
    html("span", { class: "unseen" }, format.duration(row.duration_ns)),
  ];
}

/** A loop has no panel, so its sums are here. */
function loopTip({ model, children }) {
  const spans = children.map((child) => child.span).filter(Boolean);
  return format.lines(
    `${model}, in all ${format.count(children.length)} calls`,
    spans.length === children.length &&
      timeByPhase(spans).map(([phase, ns]) => `${wording.phase(phase)}: ${format.duration(ns)}`),
  );
}

function label(row, selected) {
  const attributes = { class: "row-label", style: { "--depth": Math.min(row.depth, 8) } };
  if (row.more)
    return html(
      "button",
      { ...attributes, type: "button", "data-more": row.more },
      `Show more (${format.count(row.left)} left)`,
    );
  const content = [shortenable(row.model, { class: "name" }), marks(row)];
  if (row.loop) {
    const state = { "data-loop": row.key, "aria-expanded": String(row.open), "data-tip": loopTip(row) };
    return html("button", { ...attributes, type: "button", ...state }, icon("chevron"), content);
  }
  return viewLink({ row: row.key, copy: null }, { ...attributes, "aria-current": selected && "true" }, content);
}

export function drawWaterfall(rows, trace, scale, selectedKey) {
  const away = trace.round_trips
    .filter((trip) => trip.start_ns != null && trip.end_ns != null)
    .map((trip) => ({ start_ns: trip.start_ns, duration_ns: trip.end_ns - trip.start_ns }));
  return rows.map((row) =>
    html(
      "div",
      { class: ["track-row", row.key === selectedKey && "selected"], "data-key": row.key },
      label(row, row.key === selectedKey),
      !row.more && track(row, scale, away),
    ),
  );
}
