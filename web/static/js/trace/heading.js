// The top of the request page: what it was, and its round trips in words.
import { pageUrl } from "../core/address.js";
import { apiUrl } from "../core/api.js";
import { html, icon } from "../core/dom.js";
import * as format from "../core/format.js";
import { traceBadges } from "../views/trace-badges.js";
import { code, facts, notice } from "../views/widgets.js";
import * as wording from "../views/wording.js";
import { evidenceBadge } from "./copy-text.js";

const TRIP_NOTICES = 3;

function tripNotice(trips) {
  const [trip] = trips;
  const times = trips.length > 1 ? ` ${format.count(trips.length)} times` : "";
  const saving =
    trip.saving_ns > 0 &&
    ` The fix saves ${format.approximately(format.duration(trip.saving_ns))}${times && " each time"}.`;
  const text = [
    html("strong", {}, `${format.dotted(wording.cause(trip.cause), trip.model)}. `),
    `${trip.tensor ?? "A tensor"} (${format.bytes(trip.bytes)}) left the GPU${times} and ${wording.returned(trip.returned)}.`,
    saving,
    " ",
    trip.evidence !== "measured" && evidenceBadge(trip.evidence),
  ];
  return notice(
    "trip",
    text,
    html(
      "a",
      { class: "more", href: pageUrl("findings", { model: trip.model, cause: trip.cause }) },
      "See the fix",
      icon("request"),
    ),
  );
}

export function heading(trace) {
  const hostCopies = trace.spans
    .flatMap((span) => span.copies)
    .filter((copy) => ["h2d", "d2h"].includes(copy.direction));
  const sum = (key) =>
    hostCopies.some((copy) => copy[key] == null) ? null : hostCopies.reduce((total, copy) => total + copy[key], 0);
  const time = format.duration(sum("duration_ns"));
  const trips = [
    ...Map.groupBy(trace.round_trips, (trip) => JSON.stringify([trip.cause, trip.model, trip.tensor])).values(),
  ];
  const failed = trace.spans.findLast((span) => span.error);
  const about = [
    trace.request_id && ["request id ", code(trace.request_id)],
    format.moment(trace.received_ns),
    trace.source,
    trace.weight > 1 && `sampled, stands for ${format.approximately(format.number(trace.weight))} requests`,
    trace.otel_trace_id && ["OpenTelemetry ", code(trace.otel_trace_id)],
    html("a", { href: apiUrl(`traces/${encodeURIComponent(trace.id)}`) }, "JSON"),
  ].filter(Boolean);
  return [
    html(
      "div",
      { class: "request-title" },
      html(
        "div",
        {},
        html("div", { class: "row" }, html("h1", {}, trace.model), traceBadges(trace)),
        html(
          "p",
          { class: "muted" },
          about.map((part, index) => [index > 0 && " · ", part]),
        ),
      ),
      facts(
        [
          ["Duration", format.duration(trace.duration_ns)],
          ["Spans", format.count(trace.spans.length)],
          hostCopies.length > 0 && ["Host copies", format.bytes(sum("bytes"))],
          hostCopies.length > 0 && [
            "In transfer",
            hostCopies.some((copy) => copy.estimated) ? format.approximately(time) : time,
          ],
        ],
        "figures",
      ),
    ),
    failed && notice("critical", [html("strong", {}, `${failed.model} failed. `), failed.error]),
    trace.incomplete &&
      notice("warning", "Some spans of this request never arrived, so copies and round trips may be missing."),
    trace.spans.some((span) => span.truncated) &&
      notice("warning", "A span had more calls, tensors or copies than are recorded, so the last ones are missing."),
    trace.partial && notice("info", "This is one piece of a request that was not sampled as a whole."),
    trips.slice(0, TRIP_NOTICES).map(tripNotice),
    trips.length > TRIP_NOTICES &&
      notice(
        "trip",
        `${format.plural(trips.length - TRIP_NOTICES, "more kind")} of round trip: see the journey and the copies below.`,
      ),
  ];
}
