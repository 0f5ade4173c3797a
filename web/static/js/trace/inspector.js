// The side panel for a row of the waterfall or for a copy.
import { html } from "../core/dom.js";
import * as format from "../core/format.js";
import { badge, closeLink, code, deviceChip, facts, muted, notice, section, tripBadge } from "../views/widgets.js";
import * as wording from "../views/wording.js";
import { copyTime, evidenceBadge, memoryKind, speed } from "./copy-text.js";

const heading = (kind, title) =>
  html(
    "header",
    {},
    html("div", {}, html("p", { class: "muted" }, kind), html("h2", {}, title)),
    closeLink({ row: null, copy: null }),
  );

export const copyInspector = (copy) => [
  heading("Copy", format.dotted(wording.direction(copy.direction), copy.tensor)),
  html(
    "section",
    {},
    facts([
      [
        "Evidence",
        html("span", { class: "row" }, evidenceBadge(copy.evidence), copy.round_trip && tripBadge("round trip")),
      ],
      ["From, to", [deviceChip(copy.from_device), " → ", deviceChip(copy.to_device)]],
      ["Size", format.bytes(copy.bytes)],
      ["Transfer", copyTime(copy)],
      ["Waited before", format.duration(copy.wait_ns)],
      ["Speed", speed(copy)],
      copy.direction !== "d2d" && ["Host memory", memoryKind(copy)],
      ["Made by", copy.library ? ["the library ", code(copy.library)] : wording.copier(copy.by)],
      ["In", copy.model],
      copy.shared && ["Belongs to", "the whole batch"],
    ]),
    copy.evidence === "inferred" &&
      html(
        "p",
        { class: "muted" },
        "Not measured: the tensor was seen on one device and then on another, so when it moved is not known exactly. ",
      ),
    copy.estimated &&
      html("p", { class: "muted" }, "The time is the helper's wall time, which includes waiting for earlier kernels."),
  ),
  copy.line &&
    section(
      copy.library ? "Called from" : "Source line",
      code(copy.line),
      copy.code && html("pre", { class: "wrapped" }, copy.code),
    ),
];

const tensorEntry = (tensor) =>
  html(
    "li",
    {},
    html(
      "div",
      { class: "spread" },
      html("span", {}, html("strong", {}, tensor.name), " ", muted(wording.role(tensor.role))),
      html("span", { class: "row" }, tensor.zero_copy && badge("ok", "zero-copy"), deviceChip(tensor.device)),
    ),
    html(
      "div",
      { class: "spread" },
      code(format.tensorType(tensor)),
      muted(format.bytes(tensor.bytes), tensor.count > 1 && ` × ${format.count(tensor.count)}`),
    ),
    ![null, "cpu", "gpu"].includes(tensor.memory) && muted(`Triton's buffer: ${wording.memory(tensor.memory)}`),
  );

const tensorList = (title, tensors) =>
  tensors.length > 0 && section(title, html("ul", { class: "entries" }, tensors.map(tensorEntry)));

export function rowInspector({ model, span, call, caller }) {
  const error = span?.error ?? call?.error;
  return [
    heading(span ? "Span" : "BLS call", model),
    html(
      "section",
      {},
      error && notice("critical", error),
      facts([
        call && ["The whole call", format.duration(call.duration_ns)],
        span?.queue_ns > 0 && ["In the queue", format.duration(span.queue_ns)],
        span && ["In the model", format.duration(span.duration_ns)],
        span?.phases && ["Inputs · compute · outputs", Object.values(span.phases).map(format.duration).join(" · ")],
        span?.backend && ["Backend", span.backend],
        span && [
          "Instance",
          format.dotted(span.instance, span.version != null && `version ${span.version}`) || format.UNKNOWN,
        ],
        span?.ensemble && ["Ensemble", span.ensemble],
        span?.batch_size != null && ["Batch size", format.count(span.batch_size)],
        span?.first_response_ns != null && ["First response", format.duration(span.first_response_ns)],
        (span ?? call).responses != null && ["Responses", format.count((span ?? call).responses)],
        span?.join && ["Joined by", wording.join(span.join)],
        span && ["Copy probe", span.probed ? "watched all of it" : "did not watch: copies may be missing"],
        call?.line && ["Called from", code(call.line)],
        call?.preferred_memory && ["Asked for", call.preferred_memory],
        call?.shared && ["Belongs to", "the whole batch"],
      ]),
    ),
    span &&
      tensorList(
        "Tensors in the model",
        span.tensors.filter((tensor) => tensor.call_id == null),
      ),
    call &&
      tensorList(
        `As ${caller.model} saw them`,
        caller.tensors.filter((tensor) => tensor.call_id === call.id),
      ),
  ];
}
