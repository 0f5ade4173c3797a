// A model's slow requests against its typical ones, and the pace of its streams.
import { html } from "../core/dom.js";
import * as format from "../core/format.js";
import { PERCENTILES, sum } from "../core/numbers.js";
import { card, empty, facts, meter, moreLink, muted, table, value } from "../views/widgets.js";
import { phaseOnPath } from "../views/wording.js";
import { histogram, requestsUrl } from "./histogram.js";

const MOST_PLACES = 6;

/** Where the time of each band goes, by model and phase: first what a slow request spends more on. */
function places({ typical, slow }) {
  const rows = new Map();
  for (const [side, band] of Object.entries({ typical, slow })) {
    for (const { model, phase, duration_ns: ns } of band?.breakdown ?? []) {
      const key = JSON.stringify([model, phase]);
      rows.set(key, { model, phase, typical: 0, slow: 0, ...rows.get(key), [side]: ns });
    }
  }
  const weight = (row) => (slow ? row.slow - row.typical : row.typical);
  const size = (row) => Math.max(row.typical, row.slow);
  const largest = [...rows.values()].sort((a, b) => size(b) - size(a));
  const rest = largest.splice(largest.length > MOST_PLACES ? MOST_PLACES - 1 : MOST_PLACES);
  const added = (side) => sum(rest, (row) => row[side]);
  largest.sort((a, b) => weight(b) - weight(a));
  return rest.length ? [...largest, { typical: added("typical"), slow: added("slow") }] : largest;
}

function breakdown(latency) {
  const rows = places(latency);
  const longest = Math.max(1, ...rows.flatMap((row) => [row.typical, row.slow]));
  // The shares come from a few traces of each band.
  const column = (title, side) => [
    title,
    (row) =>
      html(
        "div",
        { class: "spent" },
        html("span", {}, row[side] ? value(format.approximately(format.duration(row[side]))) : muted("none")),
        row[side] > 0 && meter(row[side] / longest, side),
      ),
  ];
  const place = (row) => (row.model ? [row.model, " ", muted(phaseOnPath(row.phase))] : muted("Everything else"));
  return table([["Time spent in", place], column("Typical", "typical"), latency.slow && column("Slow", "slow")], rows);
}

const bandLink = (latency, side, title, values) =>
  latency[side] &&
  moreLink(
    requestsUrl(latency.model, latency[side], values),
    html("i", { class: ["band-key", side] }),
    title,
    muted(format.total(format.count(latency[side].requests), latency)),
  );

function pace({ first_response_ns: first, gap_ns: gap, longest_gap_ns: longest, responses_per_s: rates }) {
  const rows = [
    ["First response", first, format.duration],
    ["Gap between responses", gap, format.duration],
    ["Longest gap in a stream", longest, format.duration],
    ["Responses a second, at least", rates, format.number],
  ];
  const columns = PERCENTILES.map((name) => [name, ([, found, show]) => show(found?.[name]), "number"]);
  return table([["Measure", ([title]) => title], ...columns], rows);
}

export function tails(latency) {
  const title = `Latency of ${latency.model}`;
  if (!latency.typical) return card(title, empty(latency.summary));
  const figures = PERCENTILES.map((name) => [name, format.total(format.duration(latency.latency_ns[name]), latency)]);
  const distribution = html(
    "div",
    { class: "padded stack" },
    facts(figures, "figures"),
    histogram(latency),
    html(
      "div",
      { class: "row bands" },
      bandLink(latency, "typical", "Typical requests"),
      bandLink(latency, "slow", "Slow requests", { sort: "slowest" }),
    ),
    !latency.includes_queue && muted("Only the tap sees the wait in the queue, so these times may lack it."),
  );
  return html(
    "div",
    { class: "charts" },
    card(title, distribution),
    card("Slow against typical", html("p", { class: "padded summary" }, latency.summary), breakdown(latency)),
    latency.streams && card("The pace of its streams", pace(latency.streams)),
  );
}
