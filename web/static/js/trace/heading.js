// The top of the request page: what it was, and its errors and round trips in words.
import { apiUrl } from "../core/api.js";
import { html } from "../core/dom.js";
import * as format from "../core/format.js";
import { breakable } from "../views/names.js";
import { traceBadges } from "../views/trace-badges.js";
import { code, facts, notice } from "../views/widgets.js";
import { errorNotices, failedEntry } from "./errors.js";
import { tripNotices } from "./trips.js";

export function heading(trace, tree) {
  const hostCopies = trace.spans
    .flatMap((span) => span.copies)
    .filter((copy) => ["h2d", "d2h"].includes(copy.direction));
  const sum = (key) =>
    hostCopies.some((copy) => copy[key] == null) ? null : hostCopies.reduce((total, copy) => total + copy[key], 0);
  const time = format.duration(sum("duration_ns"));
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
        html(
          "div",
          { class: "row" },
          html("h1", {}, breakable(trace.model)),
          traceBadges({ ...trace, error: failedEntry(trace, tree) }),
        ),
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
    errorNotices(trace, tree),
    trace.incomplete &&
      notice("warning", "Some spans of this request never arrived, so copies and round trips may be missing."),
    trace.spans.some((span) => span.truncated) &&
      notice("warning", "A span had more calls, tensors or copies than are recorded, so the last ones are missing."),
    trace.partial && notice("info", "This is one piece of a request that was not sampled as a whole."),
    tripNotices(trace),
  ];
}
