import { navigate, onAddressChange, pageUrl, parameter, serviceUrl } from "../core/address.js";
import { apiUrl } from "../core/api.js";
import { byId, html, icon } from "../core/dom.js";
import * as format from "../core/format.js";
import { holdWhileInUse } from "../core/hold.js";
import { startPage } from "../core/page.js";
import { patch } from "../core/patch.js";
import { createGraph } from "../graph/graph.js";
import { detailPanel, NO_SELECTION } from "../panel/detail.js";
import { createPlacementChart } from "../panel/placement-chart.js";
import { recentPanel } from "../panel/recent.js";
import { findingLink } from "../views/finding-link.js";
import { findProblems } from "../views/problems.js";
import { notice, prose, verdict, viewLink } from "../views/widgets.js";
import { splitNames } from "../views/wording.js";

const TOP_FINDINGS = 4;
const ROOM_FOR_SUMMARIES = 2;
const RECENT_REQUESTS = 12;

const graphView = createGraph(byId("viewport"), byId("canvas"));
const drawChart = createPlacementChart();
const hold = holdWhileInUse(byId("panel"), () => page.redraw());
const selection = () => ({ model: parameter("model"), target: parameter("target"), tensor: parameter("tensor") });

function recordingOffer(status, scope) {
  const hasGpu =
    scope.shown.some((source) => source.gpu) ||
    status.instances.some((instance) => instance.kind === "GPU") ||
    status.servers.some((server) => server.probe.state === "on");
  const recording = scope.recordings.find((source) => source.gpu);
  if (!recording || scope.recording || hasGpu) return null;
  const open = html(
    "a",
    { class: "button primary", href: serviceUrl("", { source: recording.name }) },
    "Open the GPU recording",
  );
  const text = [
    html("strong", {}, "No live model uses a GPU, so there are no copies to show. "),
    `See real round trips in a recording from ${recording.gpu}.`,
  ];
  return notice("recording", text, open);
}

function problemNotices(status, scope) {
  const problems = findProblems(status, scope).filter((problem) => problem.tone !== "info" || !status.instances.length);
  const more = () => html("a", { class: "more", href: pageUrl("status") }, "Status", icon("request"));
  if (problems.length <= 2)
    return problems.map(({ tone, title, detail }) => notice(tone, [html("strong", {}, `${title}. `), detail], more()));
  return notice(problems[0].tone, html("strong", {}, problems.map((problem) => problem.title).join(" · ")), more());
}

/** With nothing to fix, the same row says what is going well. */
function goodNews({ on_gpu: onGpu, time }) {
  const tile = (tone, symbol, title, text) =>
    html(
      "a",
      { class: "finding-link", href: pageUrl("findings") },
      html("span", { class: ["severity", tone] }, icon(symbol)),
      html("strong", {}, title),
      html("span", { class: "where muted" }, text),
    );
  const busiest = time.toSorted((a, b) => b.share - a.share);
  return [
    onGpu.length > 0 &&
      tile("ok", "ok", "Always arrived on the GPU", [...new Set(onGpu.map((entry) => entry.tensor))].join(", ")),
    ...busiest.map((entry) =>
      tile(
        "info",
        "clock",
        entry.model,
        `${format.percent(entry.share)} of the time · ${format.duration(entry.own_ns)} a request`,
      ),
    ),
  ]
    .filter(Boolean)
    .slice(0, TOP_FINDINGS);
}

function drawFindings({ verdict: summary, findings, healthy }, scope) {
  const link =
    summary.level === "empty"
      ? scope.window !== "all" &&
        scope.sources.length > 0 &&
        viewLink({ window: "all" }, { class: "more" }, "Show everything since the start")
      : html(
          "a",
          { class: "more", href: pageUrl("findings") },
          findings.length ? format.plural(findings.length, "finding") : "Details",
          icon("request"),
        );
  patch(byId("verdict"), verdict(summary, link));
  const top = findings
    .slice(0, TOP_FINDINGS)
    .map((finding) =>
      findingLink(
        finding,
        { "data-tip": `${finding.model}\n${splitNames(finding.summary).join("")}` },
        findings.length <= ROOM_FOR_SUMMARIES ? prose(finding.summary) : undefined,
      ),
    );
  patch(
    byId("top-findings"),
    (top.length ? top : goodNews(healthy)).map((tile) => html("li", { class: "card" }, tile)),
  );
}

function drawPanel({ graph, detail, recent }, scope) {
  const chosen = selection();
  const content = chosen.model
    ? detailPanel(chosen, detail, graph)
    : recentPanel(hold(JSON.stringify(scope.query), recent.traces));
  // A new key makes a new element, which starts scrolled to its top.
  patch(byId("panel"), html("div", { "data-key": JSON.stringify(chosen) }, content));
  drawChart(byId("placement"), detail?.placement, (seen) => format.total(format.count(seen), detail));
}

const page = startPage({
  reads: (scope) => ({
    graph: apiUrl("graph", scope.query),
    findings: apiUrl("findings", scope.query),
    detail: parameter("model") && apiUrl("detail", { ...scope.query, ...selection() }),
    recent: !parameter("model") && apiUrl("traces", { ...scope.query, limit: RECENT_REQUESTS }),
  }),
  draw(answers, scope) {
    const { graph, findings, status } = answers;
    patch(byId("notices"), recordingOffer(status, scope), problemNotices(status, scope));
    drawFindings(findings, scope);
    byId("onboarding").hidden = graph.nodes.length > 0 || status.instances.length > 0;
    byId("workspace").hidden = graph.nodes.length === 0;
    if (!graph.nodes.length) return;
    const found = graphView.draw({ graph, source: scope.name, selection: selection(), search: parameter("find") });
    patch(
      byId("matches"),
      found
        ? format.plural(found.models.length + found.edges.length, "match", "matches")
        : format.plural(graph.nodes.length, "model"),
    );
    drawPanel(answers, scope);
  },
});

const search = byId("search");
const fillSearch = () => (search.value = parameter("find") ?? "");
fillSearch();
onAddressChange(() => document.activeElement !== search && fillSearch());
search.addEventListener("input", () => navigate({ find: search.value }, { replace: true }));
search.addEventListener("keydown", (event) => event.key === "Enter" && graphView.revealMatches());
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
