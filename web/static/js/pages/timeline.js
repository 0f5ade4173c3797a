import { changeList, marksOf } from "../charts/changes.js";
import { hasRequests, measures } from "../charts/measures.js";
import { tails } from "../charts/tails.js";
import { createTimeChart } from "../charts/time-chart.js";
import { navigate, parameter } from "../core/address.js";
import { apiUrl } from "../core/api.js";
import { byId } from "../core/dom.js";
import * as format from "../core/format.js";
import { startPage } from "../core/page.js";
import { patch } from "../core/patch.js";
import { empty, fillSelect, viewLink } from "../views/widgets.js";

const LINES = [
  ["", "All together"],
  ["source", "By server"],
  ["version", "By version"],
];
const form = byId("choice");
const charts = ["rate", "errors", "latency", "bytes"].map((name) => [
  name,
  createTimeChart(byId(`chart-${name}`), (from, to) => navigate({ window: null, from, to })),
]);
let models = [];
// A histogram is of one model. Until one is chosen, it is the busiest that clients call, and stays so.
let busiest = null;
const scopeKey = (scope) => JSON.stringify(scope.query);

function drawForm() {
  fillSelect(
    form.elements.model,
    [["", "All requests from clients"], ...models.map((model) => [model, model])],
    parameter("model") ?? "",
  );
  fillSelect(form.elements.by, LINES, parameter("by") ?? "");
}

function drawCharts(timeline, scope) {
  const any = hasRequests(timeline);
  const marks = marksOf(timeline, scope);
  const wider =
    scope.window !== "all" && scope.sources.length > 0 && viewLink({ window: "all" }, {}, "Show everything");
  byId("charts").hidden = !any;
  patch(byId("nothing"), !any && empty("No requests in this window. ", wider));
  patch(byId("changes"), changeList(marks, timeline));
  patch(
    byId("covered"),
    any &&
      format.dotted(
        `${format.time(timeline.since)} to ${format.time(timeline.until)}, in steps of ${format.seconds(timeline.step)}`,
        timeline.series_left_out && `${format.plural(timeline.series_left_out, "line")} left out`,
        matchMedia("(pointer: fine)").matches && "Drag to choose a range",
      ),
  );
  if (!any) return;
  const drawn = measures(timeline, parameter("by"), scope.to === null || (!scope.past && !scope.recording));
  byId("chart-bytes").hidden = !drawn.bytes.lines.length && !scope.shown.some((source) => source.gpu);
  for (const [name, draw] of charts) draw(timeline, drawn[name], marks);
}

const page = startPage({
  reads(scope) {
    // Drawn before the read, so that a choice which the service refuses can be changed.
    drawForm();
    const model = parameter("model") ?? (busiest?.scope === scopeKey(scope) && busiest.model);
    return {
      timeline: apiUrl("timeline", { ...scope.query, model: parameter("model"), by: parameter("by") }),
      summary: apiUrl("summary", scope.query),
      latency: model && apiUrl("latency", { ...scope.query, model }),
    };
  },
  draw({ timeline, summary, latency }, scope) {
    models = [...new Set([...summary.models, ...summary.all_models].map((row) => row.model))].sort();
    drawForm();
    drawCharts(timeline, scope);
    patch(byId("tails"), latency && hasRequests(timeline) && tails(latency));
    if (parameter("model") || summary.models.some((row) => row.model === latency?.model)) return;
    const [first] = summary.models.toSorted((a, b) => b.requests - a.requests);
    busiest = first && { scope: scopeKey(scope), model: first.model };
    if (first) page.redraw();
  },
});

form.addEventListener("change", ({ target }) => navigate({ [target.name]: target.value }));
