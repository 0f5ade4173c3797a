import { navigate, parameter, serviceUrl } from "../core/address.js";
import { apiUrl } from "../core/api.js";
import { byId, html } from "../core/dom.js";
import * as format from "../core/format.js";
import { startPage } from "../core/page.js";
import { patch } from "../core/patch.js";
import { findingList } from "../views/finding-link.js";
import { badge, card, empty, fillSelect, muted, notice, table, value, verdict } from "../views/widgets.js";
import { isPossible, recordingLabel, sourceLabel } from "../views/wording.js";

const LENGTHS = ["10", "60", "300", "900", "1800", "all"];
const AGOS = ["0", "10", "60", "300", "900", "1800"];
const span = (text) => (Number(text) > 0 ? format.seconds(Number(text)) : text);
const lengthLabel = (length) => (length === "all" ? "Everything" : span(length));
const agoLabel = (ago) => (ago === "0" ? "Latest" : `${span(ago)} earlier`);
const form = byId("sides");
const TONES = { better: "ok", worse: "critical", mixed: "warning", same: "info", unknown: "question" };
const errorRate = (row) => (row.errors == null || !row.requests ? null : row.errors / row.requests);

/** Unless the URL says otherwise: two recordings against each other, or else the last minute against the one before. */
function sides({ live, recordings, fallback, name }) {
  const pair =
    fallback && recordings.length > 1 ? recordings.map((source) => source.name) : Array(2).fill(name ?? live[0]?.name);
  const [before, after] = [parameter("before") ?? pair[0], parameter("after") ?? pair[1]];
  const same = before === after;
  const length =
    parameter("length") ?? (!same ? "all" : recordings.some((source) => source.name === before) ? "10" : "60");
  return {
    before,
    after,
    length,
    before_ago: parameter("before_ago") ?? (same && length !== "all" ? length : "0"),
    after_ago: parameter("after_ago") ?? "0",
  };
}

function drawForm(chosen, scope) {
  for (const side of ["before", "after"]) {
    fillSelect(
      form.elements[side],
      scope.sources.map((source) => [source.name, sourceLabel(source)]),
      chosen[side],
    );
    fillSelect(
      form.elements[`${side}_ago`],
      AGOS.map((ago) => [ago, agoLabel(ago)]),
      chosen[`${side}_ago`],
      agoLabel,
    );
  }
  // form.elements.length would be the number of fields.
  fillSelect(
    form.elements.namedItem("length"),
    LENGTHS.map((length) => [length, lengthLabel(length)]),
    chosen.length,
    lengthLabel,
  );
}

const share = (ratio) => `${ratio < 0 ? "−" : "+"}${format.percent(Math.abs(ratio))}`;

/** Errors and times get a colour only where the service judged the change to be more than noise. */
function judged(measure) {
  return (row, before, after) => {
    const level = row.changes.find((change) => change.measure === measure)?.level;
    if (level !== "better" && level !== "worse") return null;
    return badge(TONES[level], measure === "errors" || !before ? level : share(after / before - 1));
  };
}

/** A request that fails stops short of its copies, which is no gain. */
function copied(row, before, after) {
  if (!before || after == null || Math.abs(after / before - 1) < 0.1) return null;
  if (after < before && errorRate(row.after) > errorRate(row.before)) return null;
  return badge(after < before ? "ok" : "warning", share(after / before - 1));
}

/** The time of the same copies drifts from run to run. */
const copyTime = (row, before, after) =>
  copied(row, row.before.host_bytes, row.after.host_bytes) && copied(row, before, after);

function modelTable(comparison) {
  const column = (title, read, show, mark, weighted = false) => {
    const side = (row, name) => {
      if (!row[name]) return muted("absent");
      const text = show(read(row[name]));
      return value(weighted ? format.total(text, comparison[name]) : text);
    };
    const cell = (row) => [
      side(row, "before"),
      muted(" → "),
      html("strong", {}, side(row, "after")),
      html("br"),
      row.before && row.after && mark?.(row, read(row.before), read(row.after)),
    ];
    return [title, cell, "tight"];
  };
  const any = (read) => comparison.models.some((row) => [row.before, row.after].some((side) => side && read(side)));
  const first = (row) => row.first_response_ns?.p50;
  const onGpu = any((row) => row.host_bytes !== 0 && row.requests);
  const inner = (row) => row.changed_in && row.changed_in !== row.model;
  return table(
    [
      ["Model", (row) => [row.model, inner(row) && [html("br"), muted(`changed in ${row.changed_in}`)]]],
      column("Requests", (row) => row.requests, format.count),
      column("Errors", errorRate, format.percent, judged("errors")),
      column("Median latency", (row) => row.latency_ns?.p50, format.duration, judged("latency_p50")),
      column("p99 latency", (row) => row.latency_ns?.p99, format.duration, judged("latency_p99")),
      any(first) && column("Median first response", first, format.duration, judged("first_response_p50")),
      column("Round trips", (row) => row.round_trips, format.number, copied, true),
      onGpu && column("Host bytes", (row) => row.host_bytes, format.bytes, copied, true),
      onGpu && column("Copy time", (row) => row.copy_ns, format.duration, copyTime, true),
    ],
    comparison.models,
  );
}

function drawComparison(answer, chosen, scope) {
  // A possible round trip was never shown to be a fault, so it is neither fixed nor new.
  const certain = (kind) => answer[kind].filter((finding) => !isPossible(finding));
  const comparison = { ...answer, fixed: certain("fixed"), new: certain("new"), remaining: certain("remaining") };
  const questions = [...answer.new, ...answer.remaining].filter(isPossible);
  const recorded = ["before", "after"].flatMap((side) =>
    scope.recordings
      .filter((source) => source.name === chosen[side])
      .map((source) => `${side === "before" ? "Before" : "After"}: ${recordingLabel(source)}`),
  );
  const group = (title, findings, source) =>
    card(
      title,
      findings.length
        ? findingList(findings, (finding) => ({
            href: serviceUrl("findings", { source, window: "all", finding: finding.id }),
          }))
        : empty("None."),
    );
  const untried = certain("not_exercised");
  const counts = [
    `${format.plural(comparison.fixed.length, "finding")} fixed`,
    `${comparison.new.length} new`,
    `${comparison.remaining.length} remaining`,
    untried.length > 0 && `${untried.length} not exercised`,
  ];
  // With one side empty every finding would look new, or not exercised.
  const comparable = ["before", "after"].every((side) => answer.models.some((row) => row[side]));
  const [, lead, reasons] = answer.verdict.text.match(/^(.*?\.)(?: (.*))?$/s);
  return [
    recorded.length > 0 && notice("recording", format.dotted(...recorded)),
    verdict({ level: TONES[answer.verdict.level], text: lead }, null, "h2"),
    reasons && html("p", { id: "reasons" }, reasons),
    comparison.models.length > 0 && card("Each request, before → after", modelTable(comparison)),
    comparable && html("p", { id: "tally", class: "muted" }, `${counts.filter(Boolean).join(", ")}.`),
    comparable &&
      html(
        "div",
        { class: "columns" },
        group(
          "Fixed",
          comparison.fixed.map((finding) => ({ ...finding, severity: "ok", saving_ns: null })),
          chosen.before,
        ),
        group("New", comparison.new, chosen.after),
        group("Remaining", comparison.remaining, chosen.after),
        untried.length > 0 && group("Not exercised", untried, chosen.before),
        questions.length > 0 && group("Open questions", questions, chosen.after),
      ),
  ];
}

startPage({
  settled: (scope) =>
    [sides(scope).before, sides(scope).after].every((name) => scope.recordings.some((source) => source.name === name)),
  showsSource: () => false,
  reads(scope) {
    const { length, ...query } = sides(scope);
    form.hidden = !scope.sources.length;
    if (form.hidden) return {};
    // Drawn before the read, so that a choice which the service refuses can be changed.
    drawForm(sides(scope), scope);
    return { comparison: apiUrl("compare", { ...query, window: length === "all" ? null : length }) };
  },
  draw({ comparison }, scope) {
    patch(
      byId("comparison"),
      comparison
        ? drawComparison(comparison, sides(scope), scope)
        : empty("There is no server or recording to compare yet."),
    );
  },
});

form.addEventListener("change", ({ target }) => navigate({ [target.name]: target.value }));
