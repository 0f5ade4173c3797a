// The side panel for a row of the waterfall or for a copy.
import { traceUrl } from "../core/address.js";
import { html } from "../core/dom.js";
import * as format from "../core/format.js";
import { healthBadges } from "../views/health.js";
import { breakable } from "../views/names.js";
import { badge, code, deviceChip, facts, muted, notice, panelHeader, section, tripBadge } from "../views/widgets.js";
import * as wording from "../views/wording.js";
import { copyTime, evidenceBadge, memoryKind, speed } from "./copy-text.js";
import { criticalOf, lookInSpan, timeByPhase, totalOf } from "./phases.js";
import { errorOf } from "./rows.js";
import { stallsOf } from "./streams.js";

const heading = (kind, title) => panelHeader(kind, breakable(title), { row: null, copy: null });

const isUntimed = (copy) => copy.evidence === "measured" && copy.duration_ns == null;

export const copyInspector = (copy, cause) => [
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
      ["Transfer", isUntimed(copy) ? "Not timed" : copyTime(copy)],
      !isUntimed(copy) && ["Waited before", format.duration(copy.wait_ns)],
      !isUntimed(copy) && ["Speed", speed(copy)],
      !isUntimed(copy) && copy.direction !== "d2d" && ["Host memory", memoryKind(copy)],
      ["Made by", copy.library ? ["the library ", code(copy.library)] : wording.copier(copy.by)],
      ["In", breakable(copy.model)],
      copy.shared && ["Belongs to", "the whole batch"],
    ]),
    copy.evidence === "inferred" &&
      html(
        "p",
        { class: "muted" },
        "Not measured: the tensor was seen on one device and then on another, so when it moved is not known exactly. ",
      ),
    isUntimed(copy) &&
      html(
        "p",
        { class: "muted" },
        "The driver made it together with others, as in a CUDA graph, so it has no time of its own.",
      ),
    copy.estimated &&
      html("p", { class: "muted" }, "The time is the helper's wall time, which includes waiting for earlier kernels."),
  ),
  cause && section("Why it was made", html("p", {}, cause.words)),
  copy.line &&
    section(
      copy.library ? "Called from" : "Source line",
      code(breakable(copy.line)),
      copy.code && html("pre", { class: "wrapped" }, breakable(copy.code)),
    ),
];

const tensorEntry = (tensor) =>
  html(
    "li",
    {},
    html(
      "div",
      { class: "spread" },
      html("span", {}, html("strong", {}, breakable(tensor.name)), " ", muted(wording.role(tensor.role))),
      html("span", { class: "row" }, tensor.zero_copy && badge("ok", "zero-copy"), deviceChip(tensor.device)),
    ),
    html(
      "div",
      { class: "spread" },
      code(format.tensorType(tensor)),
      muted(format.bytes(tensor.bytes), tensor.count > 1 && ` × ${format.count(tensor.count)}`),
    ),
    html("div", { class: "row" }, healthBadges(tensor)),
    ![null, "cpu", "gpu"].includes(tensor.memory) && muted(`Triton's buffer: ${wording.memory(tensor.memory)}`),
  );

const tensorList = (title, tensors) =>
  tensors.length > 0 && section(title, html("ul", { class: "entries" }, tensors.map(tensorEntry)));

const phaseEntry = ([phase, ns]) =>
  html(
    "li",
    { class: ["phase spread", lookInSpan(phase)] },
    wording.phase(phase),
    html("span", { class: "tight" }, format.duration(ns)),
  );

const aheadEntry = (ahead) =>
  html(
    "li",
    { class: "spread" },
    html(
      "span",
      {},
      html("a", { href: traceUrl(ahead.trace_id) }, ahead.request_id || "A request"),
      ahead.batch_size > 1 && muted(` in a batch of ${format.count(ahead.batch_size)}`),
    ),
    html("span", { class: "tight" }, format.duration(ahead.waited_ns)),
  );

const timeSections = (span) => [
  span.timeline.length > 0 && section("Its time", html("ul", { class: "phases" }, timeByPhase([span]).map(phaseEntry))),
  span.behind.length > 0 && section("Queued behind", html("ul", { class: "entries" }, span.behind.map(aheadEntry))),
];

export function rowInspector(row) {
  const { model, span, call, caller } = row;
  const error = errorOf(row);
  const instance = span && format.dotted(span.instance, span.version != null && `version ${span.version}`);
  const [stall] = span ? stallsOf(span) : [];
  return [
    heading(span ? "Span" : "BLS call", model),
    html(
      "section",
      {},
      error &&
        notice(row.handled ? "warning" : "critical", [
          row.handled && html("strong", {}, "Handled. "),
          breakable(error),
        ]),
      facts([
        span?.error_line && ["Error began at", code(breakable(span.error_line))],
        call && ["The whole call", format.duration(call.duration_ns)],
        span?.queue_ns > 0 && [span.refused ? "Refused after" : "In the queue", format.duration(span.queue_ns)],
        span && !span.refused && ["In the model", format.duration(span.duration_ns)],
        span?.timeline.length > 0 && ["On the critical path", format.duration(totalOf(criticalOf(span)))],
        span?.backend && ["Backend", span.backend],
        span && ["Instance", instance ? breakable(instance) : format.UNKNOWN],
        span?.ensemble && ["Ensemble", breakable(span.ensemble)],
        span?.batch_size != null && ["Batch size", format.count(span.batch_size)],
        span?.first_response_ns != null && ["First response", format.duration(span.first_response_ns)],
        (span ?? call).responses != null && ["Responses", format.count((span ?? call).responses)],
        span?.response_ns.length > 0 &&
          span.response_ns.length < span.responses && ["Of those, drawn", format.count(span.response_ns.length)],
        stall && ["Longest stall", format.duration(stall.duration_ns)],
        span?.join && ["Joined by", wording.join(span.join)],
        span && ["Copy probe", span.probed ? "watched all of it" : "did not watch: copies may be missing"],
        call?.line && ["Called from", code(breakable(call.line))],
        call?.preferred_memory && ["Asked for", call.preferred_memory],
        call?.shared && ["Belongs to", "the whole batch"],
        call?.elsewhere && [
          "Traced with",
          call.trace_id
            ? html("a", { href: traceUrl(call.trace_id) }, "another request of the batch")
            : "a request that was not recorded",
        ],
      ]),
    ),
    span && timeSections(span),
    span &&
      tensorList(
        "Tensors in the model",
        span.tensors.filter((tensor) => tensor.call_id == null),
      ),
    call?.id &&
      tensorList(
        `As ${caller.model} saw them`,
        caller.tensors.filter((tensor) => tensor.call_id === call.id),
      ),
  ];
}
