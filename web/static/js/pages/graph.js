import { bindField, navigate, parameter } from "../core/address.js";
import { apiUrl } from "../core/api.js";
import { byId, html } from "../core/dom.js";
import * as format from "../core/format.js";
import { holdWhileInUse } from "../core/hold.js";
import { startPage } from "../core/page.js";
import { patch } from "../core/patch.js";
import { createGraph } from "../graph/graph.js";
import { detailPanel, NO_SELECTION } from "../panel/detail.js";
import { createPlacementChart } from "../panel/placement-chart.js";
import { recentPanel } from "../panel/recent.js";
import { drawHeadline } from "../views/headline.js";
import { hasOtherReason } from "../views/liveness.js";
import { breakable } from "../views/names.js";

const RECENT_REQUESTS = 12;

const graphView = createGraph(byId("viewport"), byId("canvas"));
const drawChart = createPlacementChart();
const hold = holdWhileInUse(byId("panel"), () => page.redraw());
const selection = () => ({ model: parameter("model"), target: parameter("target"), tensor: parameter("tensor") });

function drawPanel({ graph, detail, profile, recent }, scope) {
  const chosen = selection();
  const content = chosen.model
    ? detailPanel(chosen, detail, graph, profile)
    : recentPanel(hold(JSON.stringify(scope.query), recent.traces));
  // A new key makes a new element, which starts scrolled to its top.
  patch(byId("panel"), html("div", { "data-key": JSON.stringify(chosen) }, content));
  drawChart(byId("placement"), detail?.placement, (seen) => format.total(format.count(seen), detail));
}

const matchText = ({ matches, index }) =>
  matches.length ? breakable(`${index + 1} of ${format.count(matches.length)}: ${matches[index].text}`) : "No match";

function step(by) {
  const found = graphView.step(by);
  if (found) patch(byId("matches"), matchText(found));
}

const page = startPage({
  reads: (scope) => ({
    graph: apiUrl("graph", scope.query),
    findings: apiUrl("findings", scope.query),
    detail: parameter("model") && apiUrl("detail", { ...scope.query, ...selection() }),
    profile:
      parameter("model") &&
      !(parameter("target") || parameter("tensor")) &&
      apiUrl("profile", { ...scope.query, model: parameter("model") }),
    recent: !parameter("model") && apiUrl("traces", { ...scope.query, limit: RECENT_REQUESTS }),
  }),
  draw(answers, scope) {
    const { graph, status } = answers;
    drawHeadline(answers, scope);
    byId("onboarding").hidden = hasOtherReason(status) || graph.nodes.length > 0 || status.instances.length > 0;
    byId("workspace").hidden = graph.nodes.length === 0;
    if (!graph.nodes.length) return;
    const found = graphView.draw({
      graph,
      source: scope.name,
      selection: selection(),
      search: parameter("find"),
    });
    byId("steps").hidden = !found?.matches.length;
    patch(byId("matches"), found ? matchText(found) : format.plural(graph.nodes.length, "model"));
    drawPanel(answers, scope);
  },
});

const search = byId("search");
bindField(search, "find");
search.addEventListener("keydown", (event) => event.key === "Enter" && step(event.shiftKey ? -1 : 1));
byId("previous").addEventListener("click", () => step(-1));
byId("next").addEventListener("click", () => step(1));
byId("zoom-in").addEventListener("click", graphView.viewport.zoomIn);
byId("zoom-out").addEventListener("click", graphView.viewport.zoomOut);
byId("fit").addEventListener("click", graphView.viewport.fit);

document.addEventListener("keydown", (event) => {
  if (event.target.matches("input, select")) return;
  if (event.key === "Escape") navigate(NO_SELECTION);
  if (event.key === "/") {
    event.preventDefault();
    search.focus();
  }
});
