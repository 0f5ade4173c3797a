// What each chart of the timeline draws, from the API's series.
import * as format from "../core/format.js";
import { sum } from "../core/numbers.js";

const whole = (timeline, key) => sum(timeline.series.map((series) => sum(series[key])));
// A step without a request has no share of anything, which is a gap and not a zero.
const perRequest = (series, key) => series.requests.map((n, step) => (n > 0 ? series[key][step] / n : null));
const percentile = (series, name) => series.latency_ns.map((found) => found?.[name] ?? null);
const nameOf = (series, by) =>
  by === "source" ? series.source : `${series.model ? `${series.model}, version` : "Version"} ${series.version}`;

export const hasRequests = (timeline) => whole(timeline, "requests") > 0;

/**
 * By chart: its `lines`, `show(value)`, `overall` for the whole time, and `least`, the top of an axis that has only
 * zeros. `growing` says that the last step is still being counted.
 */
export function measures(timeline, by, growing) {
  const lines = (colour, read) =>
    timeline.series.map((series, index) =>
      by
        ? { name: nameOf(series, by), colour: `--series-${index % 6}`, dashed: index >= 6, values: read(series) }
        : { name: "", colour, filled: true, values: read(series) },
    );
  const [requests, errors, bytes, trips] = ["requests", "errors", "host_bytes", "round_trips"].map((key) =>
    whole(timeline, key),
  );
  const estimate = (text) => format.total(text, timeline);
  const percentiles = [
    ["p50", "--series-0"],
    ["p95", "--series-1"],
    ["p99", "--series-2"],
  ];
  // Its rate would look like a fall.
  const counted = (rates) => (growing && rates.length > 2 ? rates.with(-1, null) : rates);
  return {
    rate: {
      lines: lines("--bar", (series) => counted(series.rate)),
      show: format.rate,
      overall: format.plural(requests, "request"),
      least: 1,
    },
    errors: {
      lines: lines("--critical", (series) =>
        perRequest(series, "errors").map((share, step) => (share ?? 0) * series.rate[step]),
      ),
      show: format.rate,
      overall: errors ? `${format.count(errors)} failed, ${format.percent(errors / requests)}` : "None was counted",
      least: 1,
    },
    latency: {
      lines: by
        ? lines(null, (series) => percentile(series, "p95"))
        : percentiles.map(([name, colour]) => ({ name, colour, values: percentile(timeline.series[0], name) })),
      show: format.duration,
      overall: by && "p95",
      least: 1e6,
    },
    bytes: {
      // Without a copy, nothing says whether there was none or the probe was off.
      lines: bytes ? lines("--cpu-line", (series) => perRequest(series, "host_bytes")) : [],
      show: format.bytes,
      showValue: (size) => estimate(format.bytes(size)),
      overall: bytes
        ? format.dotted(
            `${estimate(format.bytes(bytes / requests))} on average`,
            trips && estimate(format.plural(trips, "round trip")),
          )
        : "No copy to or from a GPU was seen",
      least: 1024,
      binary: true,
    },
  };
}
