// A request's copies as a table: the journey in words.
import { html } from "../core/dom.js";
import * as format from "../core/format.js";
import { code, empty, muted, table, tripBadge, viewLink } from "../views/widgets.js";
import * as wording from "../views/wording.js";
import { copyTime, evidenceBadge, leadingCopies, memoryKind, selectCopy, speed } from "./copy-text.js";

const MAX_ROWS = 100;

export function copyTable(trace, start, selected) {
  const copies = trace.spans.flatMap((span) => span.copies);
  const shown = leadingCopies(copies, MAX_ROWS).sort((a, b) => a.start_ns - b.start_ns);
  const unwatched = trace.spans.filter((span) => !span.probed).length;
  const note = format.dotted(
    shown.length < copies.length && `The ${shown.length} that matter most, of ${format.count(copies.length)}`,
    unwatched > 0 &&
      `The probe did not watch ${format.count(unwatched)} of ${format.plural(trace.spans.length, "span")}`,
  );
  const columns = [
    ["At", (copy) => format.duration(copy.start_ns == null ? null : copy.start_ns - start), "number"],
    [
      "Copy",
      (copy) => [
        viewLink(selectCopy(copy), {}, wording.direction(copy.direction)),
        " ",
        copy.round_trip && tripBadge("round trip"),
      ],
      "tight",
    ],
    ["Tensor", (copy) => copy.tensor ?? format.UNKNOWN],
    ["Size", (copy) => format.bytes(copy.bytes), "number"],
    ["Transfer", copyTime, "number"],
    ["Waited", (copy) => format.duration(copy.wait_ns), "number"],
    ["Speed", speed, "number"],
    ["Host memory", (copy) => (["h2d", "d2h"].includes(copy.direction) ? memoryKind(copy) : "–")],
    ["Evidence", (copy) => evidenceBadge(copy.evidence)],
    [
      "Made by",
      (copy) => [
        copy.line ? code(copy.line) : [wording.copier(copy.by), muted(` for ${copy.model}`)],
        copy.library && muted(` inside ${copy.library}`),
      ],
    ],
  ];
  return [
    html("div", { class: "section-bar" }, html("h2", {}, "Copies"), muted(note)),
    shown.length
      ? table(columns, shown, (copy) => ({ "data-key": copy.id, class: copy === selected && "selected" }))
      : empty("No copy was seen in this request."),
  ];
}
