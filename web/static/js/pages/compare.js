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

function change(before, after) {
  if (before == null || after == null || before === 0) return null;
  const ratio = after / before - 1;
  // Each percentile is within 5%, so a smaller change says nothing.
  if (Math.abs(ratio) < 0.1) return null;
  return badge(ratio < 0 ? "ok" : "warning", `${ratio < 0 ? "−" : "+"}${format.percent(Math.abs(ratio))}`);
}

function modelTable(comparison) {
  const column = (title, read, show, { weighted = false, judged = true } = {}) => {
    const side = (row, name) => {
      if (!row[name]) return muted("absent");
      const text = show(read(row[name]));
      return value(weighted ? format.total(text, comparison[name]) : text);
    };
    const cell = (row) => [
      side(row, "before"),
      muted(" → "),
      html("strong", {}, side(row, "after")),
      " ",
      judged && row.before && row.after && change(read(row.before), read(row.after)),
    ];
    return [title, cell, "tight"];
  };
  return table(
    [
      ["Model", (row) => row.model],
      column("Requests", (row) => row.requests, format.count, { judged: false }),
      column("Median latency", (row) => row.latency_ns?.p50, format.duration),
      column("p95 latency", (row) => row.latency_ns?.p95, format.duration),
      column("Round trips", (row) => row.round_trips, format.number, { weighted: true }),
      column("Host bytes", (row) => row.host_bytes, format.bytes, { weighted: true }),
      column("Copy time", (row) => row.copy_ns, format.duration, { weighted: true }),
    ],
    comparison.models,
  );
}

function outcome({ before, after, fixed, new: added, remaining }) {
  const quiet = [!before.requests && "before", !after.requests && "after"].filter(Boolean);
  if (quiet.length)
    return { level: "empty", text: `There is no traffic ${quiet.join(" or ")}, so there is nothing to compare.` };
  const text = `${format.plural(fixed.length, "finding")} fixed, ${added.length} new, ${remaining.length} remaining.`;
  return { level: [...added, ...remaining].some((finding) => finding.severity !== "info") ? "warning" : "ok", text };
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
  const result = outcome(comparison);
  return [
    recorded.length > 0 && notice("recording", format.dotted(...recorded)),
    verdict(result, null, "h2"),
    // With one side empty every finding would look fixed or new.
    result.level !== "empty" &&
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
        questions.length > 0 && group("Open questions", questions, chosen.after),
      ),
    comparison.models.length > 0 && card("Each request, before → after", modelTable(comparison)),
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
