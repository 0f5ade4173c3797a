// Which findings concern each pipeline, and so which pipeline is worst.

const SEVERITIES = ["critical", "warning", "info"];

/** What occurs in a shared model concerns only the pipelines in whose requests it occurs, where that is known. */
function concerns(finding, pipeline, all) {
  if (all.some((other) => finding.pipelines.includes(other.model))) return finding.pipelines.includes(pipeline.model);
  if (finding.rule !== "host_round_trip") return pipeline.models.includes(finding.model);
  return pipeline.round_trips.some((trip) => isOf(finding, trip));
}

export const isOf = (finding, trip) =>
  finding.rule === "host_round_trip" && finding.model === trip.model && finding.cause === trip.cause;

/** That there is no GPU, or no tap, is said once above all the pipelines. */
const blinds = (problem, pipeline) =>
  problem.hides.length > 0 &&
  !["no_gpu", "no_tap"].includes(problem.cause) &&
  (!problem.models.length || problem.models.some((model) => pipeline.models.includes(model)));

export const hidesItsQueue = (pipeline) => Boolean(pipeline.headroom) && !pipeline.bottleneck;

/** With no finding, no step is to blame for it, as when the client sent it. */
const passesOnNonFinite = (pipeline, ever) =>
  pipeline.wires.some((wire) => wire.target === null && wire.non_finite > 0) &&
  !ever.some((finding) => finding.rule === "non_finite");

function level(pipeline, findings, explained, unseen, nonFinite) {
  const worst = SEVERITIES.find((severity) => findings.some((finding) => finding.severity === severity));
  if (worst === "critical") return worst;
  // A failure can be counted before a trace explains it.
  if (pipeline.errors > 0 && !explained) return "warning";
  const seen = pipeline.steps.length > 0 && !unseen.length && !hidesItsQueue(pipeline);
  return worst ?? (pipeline.saturated || nonFinite ? "info" : seen ? "ok" : "question");
}

/** `findings` come ranked, and of pipelines that are equally bad, the one with the earlier finding leads. */
export function rank(pipelines, findings, problems) {
  const current = findings.filter((finding) => finding.state === "active");
  const order = (entry) => [...SEVERITIES, "question", "ok"].indexOf(entry.level);
  const first = (entry) => (entry.findings.length ? current.indexOf(entry.findings[0]) : current.length);
  return pipelines
    .map((pipeline) => {
      const ever = findings.filter((finding) => concerns(finding, pipeline, pipelines));
      const own = ever.filter((finding) => finding.state === "active");
      const explained = ever.some((finding) => finding.rule === "failing_requests");
      const unseen = problems.filter((problem) => blinds(problem, pipeline));
      const nonFinite = passesOnNonFinite(pipeline, ever);
      return { pipeline, findings: own, unseen, nonFinite, level: level(pipeline, own, explained, unseen, nonFinite) };
    })
    .sort((a, b) => order(a) - order(b) || first(a) - first(b) || a.pipeline.model.localeCompare(b.pipeline.model));
}
