// What stands above a picture of the models: notices, the verdict and the top findings.
import { pageUrl, serviceUrl } from "../core/address.js";
import { byId, html, icon } from "../core/dom.js";
import * as format from "../core/format.js";
import { patch } from "../core/patch.js";
import { findingLink } from "./finding-link.js";
import { moreLink, notice, problemNotice, prose, verdict, viewLink } from "./widgets.js";
import { splitNames } from "./wording.js";

const TOP_FINDINGS = 4;
const ROOM_FOR_SUMMARIES = 2;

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

function problemNotices(status) {
  // A note that hides a figure stands under the verdict.
  const explainsSilence = (problem) => !problem.hides.length && !status.instances.length;
  const problems = status.problems.filter((problem) => problem.severity !== "info" || explainsSilence(problem));
  const more = () => moreLink(pageUrl("status"), "Status");
  if (problems.length <= 2) return problems.map((problem) => problemNotice(problem, more()));
  const titles = problems.map((problem) => problem.title).join(" · ");
  return notice(problems[0].severity, html("strong", {}, titles), more());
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
      : moreLink(pageUrl("findings"), findings.length ? format.plural(findings.length, "finding") : "Details");
  patch(byId("verdict"), verdict(summary, link));
  if (!byId("top-findings")) return;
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

export function drawHeadline({ findings, status }, scope) {
  patch(byId("notices"), recordingOffer(status, scope), problemNotices(status));
  const noticed = status.problems.filter((problem) => problem.severity !== "info").map(({ title }) => `${title}.`);
  const unseen = findings.verdict.unseen.filter((sentence) => !noticed.includes(sentence));
  drawFindings({ ...findings, verdict: { ...findings.verdict, unseen } }, scope);
}
