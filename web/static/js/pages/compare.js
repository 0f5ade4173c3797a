import { serviceUrl } from "../core/address.js";
import { apiUrl } from "../core/api.js";
import { byId, html } from "../core/dom.js";
import * as format from "../core/format.js";
import { startPage } from "../core/page.js";
import { patch } from "../core/patch.js";
import { describeSide, drawSides, SIDES, sides } from "../views/compare-sides.js";
import { findingList } from "../views/finding-link.js";
import { badge, card, empty, muted, notice, table, value, verdict } from "../views/widgets.js";
import { isPossible, recordingLabel } from "../views/wording.js";

const TONES = { better: "ok", worse: "critical", mixed: "warning", same: "info", unknown: "question" };
const errorRate = (row) => (row.errors == null || !row.requests ? null : row.errors / row.requests);

const isRecorded = (side, scope) => scope.recordings.some((source) => source.name === side.source);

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
      any((row) => row.rate) && column("Rate", (row) => row.rate, format.rate),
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
  const covered = SIDES.map((side) => {
    const recording = scope.recordings.find((source) => source.name === chosen[side].source);
    const what = [recording && recordingLabel(recording), describeSide(chosen[side])].filter(Boolean).join(", ");
    return html("span", {}, html("strong", {}, side === "before" ? "Before: " : "After: "), `${what}. `);
  });
  const recorded = SIDES.some((side) => isRecorded(chosen[side], scope));
  const group = (title, findings, side) =>
    card(
      title,
      findings.length
        ? findingList(findings, (finding) => ({
            href: serviceUrl("findings", {
              ...side,
              window: side.from === null && side.to === null ? "all" : null,
              finding: finding.id,
            }),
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
    recorded ? notice("recording", covered) : html("p", { class: "muted" }, covered),
    verdict({ level: TONES[answer.verdict.level], text: lead }, null, "h2"),
    reasons && html("p", { id: "reasons" }, reasons),
    answer.verdict.unseen.length > 0 &&
      html(
        "ul",
        { class: "caveats muted" },
        answer.verdict.unseen.map((text) => html("li", {}, text)),
      ),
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
  settled: (scope) => SIDES.every((side) => isRecorded(sides(scope)[side], scope)),
  showsSource: () => false,
  reads(scope) {
    const chosen = sides(scope);
    byId("sides").hidden = !scope.sources.length;
    if (!scope.sources.length) return {};
    // Drawn before the read, so that a choice which the service refuses can be changed.
    drawSides(chosen, scope);
    const query = SIDES.flatMap((side) =>
      Object.entries(chosen[side]).map(([name, asked]) => [name === "source" ? side : `${side}_${name}`, asked]),
    );
    return { comparison: apiUrl("compare", Object.fromEntries(query)) };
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
