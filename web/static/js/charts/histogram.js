// A model's latencies as bars on a logarithmic axis. Each bar leads to its requests.
import { pageUrl } from "../core/address.js";
import { html } from "../core/dom.js";
import * as format from "../core/format.js";

const MARGIN_DECADES = 0.1;
const MOST_TICKS = 7;

/** The recorded requests of `model` in a bucket or a band. */
export const requestsUrl = (model, { from_ns: from, to_ns: to }, values) =>
  pageUrl("traces", { model, min_duration_ms: from / 1e6, max_duration_ms: to / 1e6, ...values });

function ticks(low, high) {
  const decades = Array.from({ length: Math.ceil(high) - Math.floor(low) + 1 }, (_, n) => 10 ** (Math.floor(low) + n));
  const within = (factors) =>
    decades
      .flatMap((decade) => factors.map((factor) => factor * decade))
      .filter((ns) => Math.log10(ns) >= low && Math.log10(ns) <= high);
  return (
    [
      [1, 1.5, 2, 3, 4, 5, 6, 8],
      [1, 2, 5],
      [1, 3],
    ]
      .map(within)
      .find((all) => all.length <= MOST_TICKS) ?? within([1])
  );
}

export function histogram(latency) {
  const { histogram: buckets, typical, slow, model } = latency;
  const log = (ns) => Math.log10(Math.max(1, ns));
  const [low, high] = [log(buckets[0].from_ns) - MARGIN_DECADES, log(buckets.at(-1).to_ns) + MARGIN_DECADES];
  const x = (ns) => (100 * (log(ns) - low)) / (high - low);
  const tallest = Math.max(...buckets.map((bucket) => bucket.requests));
  const inBand = (bucket, band) => band && bucket.from_ns >= band.from_ns && bucket.to_ns <= band.to_ns;
  const bar = (bucket) =>
    html(
      "a",
      {
        class: [inBand(bucket, typical) && "typical", inBand(bucket, slow) && "slow"],
        href: requestsUrl(model, bucket),
        tabindex: -1,
        "data-key": bucket.to_ns,
        "data-tip": format.lines(
          `${format.duration(bucket.from_ns)} to ${format.duration(bucket.to_ns)}`,
          format.total(format.plural(bucket.requests, "request"), latency),
        ),
        style: { left: `${x(bucket.from_ns)}%`, width: `${x(bucket.to_ns) - x(bucket.from_ns)}%` },
      },
      html("span", { style: { height: `${(100 * bucket.requests) / tallest}%` } }),
    );
  // The percentiles and the bands' links beside it say the same to a screen reader.
  return html(
    "div",
    { class: "histogram", "aria-hidden": "true" },
    html("div", { class: "buckets" }, buckets.map(bar)),
    html(
      "div",
      { class: "scale" },
      ticks(low, high).map((ns) => html("span", { style: { left: `${x(ns)}%` } }, format.duration(ns))),
    ),
  );
}
