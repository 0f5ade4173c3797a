import { inheritSource, navigate, parameter } from "../core/address.js";
import { apiUrl } from "../core/api.js";
import { byId, html } from "../core/dom.js";
import { startPage } from "../core/page.js";
import { patch } from "../core/patch.js";
import { breakdown } from "../trace/breakdown.js";
import { causesByCopy } from "../trace/cause.js";
import { copyTable } from "../trace/copy-table.js";
import { followFlows } from "../trace/flows.js";
import { heading } from "../trace/heading.js";
import { copyInspector, rowInspector } from "../trace/inspector.js";
import { drawJourney } from "../trace/journey.js";
import { buildTree, everyRow, loopsAround, visibleRows } from "../trace/rows.js";
import { createScale, drawAxis, extent, wireZoom } from "../trace/time-axis.js";
import { tripCard } from "../trace/trips.js";
import { drawWaterfall } from "../trace/waterfall.js";
import { healthTable } from "../views/health.js";
import { requestLines } from "../views/lines.js";

const LOOP_PAGE = 50;
const opened = new Map();
let shown = null;
let scale = null;

function drawTrips(id, title, trips) {
  byId(id).hidden = !trips?.length;
  patch(byId(id), tripCard(title, trips, shown.trace));
}

function render() {
  if (!shown) return;
  const { trace, tree, flows, causes, bounds } = shown;
  const copy = trace.spans.flatMap((span) => span.copies).find((other) => String(other.id) === parameter("copy"));
  const row = everyRow(tree).find((other) => !other.loop && other.key === parameter("row"));
  const isNewRow = row && row.key !== shown.rowKey;
  [shown.address, shown.rowKey] = [location.search, row?.key];
  for (const [loop, place] of isNewRow ? loopsAround(tree, row.key) : [])
    opened.set(loop, Math.max(opened.get(loop) ?? 0, LOOP_PAGE * Math.ceil((place + 1) / LOOP_PAGE)));

  // The panel comes first, because it decides how wide the charts are.
  byId("inspector").hidden = !copy && !row;
  patch(byId("inspector"), html("div", {}, copy ? copyInspector(copy, causes.get(copy.id)) : row && rowInspector(row)));
  patch(byId("heading"), heading(trace, tree));
  byId("breakdown").hidden = !trace.breakdown.length;
  patch(byId("breakdown"), breakdown(trace.breakdown));
  const lines = requestLines(trace.spans);
  byId("lines").hidden = !lines.length;
  patch(byId("lines").lastElementChild, lines);
  const health = healthTable(trace.spans);
  byId("health").hidden = !health;
  patch(byId("health").lastElementChild, health);
  scale = createScale(bounds, byId("axis").clientWidth);
  patch(byId("axis"), drawAxis(scale));
  patch(byId("waterfall"), drawWaterfall(visibleRows(tree, opened), trace, scale, row?.key));
  if (isNewRow) byId("waterfall").querySelector(".selected")?.scrollIntoView({ block: "nearest" });
  for (const entry of byId("legend").children) entry.hidden = !byId("waterfall").querySelector(entry.dataset.explains);
  patch(byId("journey"), drawJourney(flows, causes, scale, copy));
  drawTrips("trips", "Round trips", trace.round_trips);
  drawTrips("possible-trips", "Possible round trips", trace.possible_round_trips);
  byId("copies").hidden = !shown.hasGpu && !trace.spans.some((span) => span.copies.length);
  patch(byId("copies"), copyTable(trace, bounds.start, copy));
}

const page = startPage({
  reads: () => ({ trace: apiUrl(`traces/${encodeURIComponent(byId("heading").dataset.trace)}`) }),
  // A late span can still complete a live trace.
  settled: (scope) => !shown?.trace.incomplete || scope.recording !== null,
  showsSource: (scope) => scope.shown.some((source) => source.name === shown?.trace.source),
  draw({ trace }, scope) {
    if (trace === shown?.trace && shown.address === location.search) return;
    if (!shown) {
      document.title = `${trace.model} · ${document.title}`;
      if (scope.sources.some((source) => source.name === trace.source)) inheritSource(trace.source);
      page.redraw();
    }
    if (trace !== shown?.trace)
      shown = {
        trace,
        tree: buildTree(trace.spans),
        flows: followFlows(trace),
        causes: causesByCopy(trace),
        bounds: extent(trace),
        hasGpu: scope.sources.some((source) => source.name === trace.source && source.gpu),
      };
    render();
  },
});

byId("waterfall").addEventListener("click", ({ target }) => {
  const { loop, more } = target.closest("button")?.dataset ?? {};
  if (loop) opened.set(loop, opened.get(loop) ? 0 : LOOP_PAGE);
  else if (more) opened.set(more, opened.get(more) + LOOP_PAGE);
  else return target.closest(".track")?.previousElementSibling.click();
  render();
});
document.addEventListener("keydown", (event) => event.key === "Escape" && navigate({ row: null, copy: null }));
new ResizeObserver(() => byId("axis").clientWidth !== scale?.width && requestAnimationFrame(render)).observe(
  byId("axis"),
);
wireZoom(() => scale);
