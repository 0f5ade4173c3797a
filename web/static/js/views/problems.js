// What in /status makes the rest of the dashboard less than the whole truth.
import * as format from "../core/format.js";

const sentence = (text) => (text ? `${text}${/[.!?]$/.test(text) ? "" : "."}` : "");
const problem = (tone, title, ...details) => ({ tone, title, detail: details.map(sentence).filter(Boolean).join(" ") });
const sum = (values) => values.reduce((a, b) => a + b, 0);
const names = (rows) => [...new Set(rows.map((row) => row.model))];
const listed = (all, noun = "model") => (all.length > 3 ? format.plural(all.length, noun) : all.join(", "));

/** The API gives an instance's drops and faults as a count, or as counts by reason. */
export const tally = (counts) => (typeof counts === "number" ? counts : sum(Object.values(counts ?? {})));

const isReporting = (instance) => instance.state === "reporting";

/** A process that was killed says no goodbye. It is no loss once another reports in its place. */
export function replacedInstances({ instances }) {
  const place = ({ source, model, instance }) => JSON.stringify([source, model, instance]);
  const taken = new Set(instances.filter(isReporting).map(place));
  return new Set(instances.filter((instance) => instance.state === "silent" && taken.has(place(instance))));
}

/** A model has stopped only if none of its instances reports, on any server in view. */
function silenceProblems(loaded) {
  const cause = "The process ended without unloading, or cannot reach this service";
  const heard = new Set(names(loaded.filter(isReporting)));
  const silent = loaded.filter((instance) => instance.state === "silent");
  const { whole, part } = Object.groupBy(silent, (instance) => (heard.has(instance.model) ? "part" : "whole"));
  const where = (instances) => listed([...new Set(instances.map((instance) => instance.source))], "server");
  return [
    whole && problem("warning", `${listed(names(whole))} stopped reporting`, cause),
    part &&
      problem(
        "info",
        `${format.plural(part.length, "instance")} of ${listed(names(part))} fell silent on ${where(part)}, and others report`,
        cause,
      ),
  ].filter(Boolean);
}

export function findProblems(status, scope) {
  const problems = [];
  if (status.store.state === "failed") {
    problems.push(problem("critical", "The trace store failed", status.store.message));
  }
  for (const triton of status.tritons) {
    if (triton.state === "up") continue;
    problems.push(
      problem(
        triton.state === "down" ? "critical" : "info",
        `Triton at ${triton.url} is ${triton.state}`,
        triton.error,
      ),
    );
  }

  for (const tap of status.taps) {
    if (tap.state === "off")
      problems.push(problem("warning", `The tap is off at ${tap.source}`, tap.reason, tap.remedy));
    if (tap.state === "silent" && !scope.recording) {
      const cause = "The server ended without shutting down, or cannot reach this service";
      problems.push(problem("warning", `The tap at ${tap.source} stopped reporting`, cause));
    }
  }

  const dropped = Object.entries(status.dropped).filter(([, spans]) => spans > 0);
  if (dropped.length) {
    const reasons = dropped.map(([reason, spans]) => `${reason} (${format.count(spans)})`).join(", ");
    problems.push(
      problem(
        "warning",
        `${format.plural(tally(status.dropped), "span")} dropped`,
        `Some requests are missing or incomplete. By reason: ${reasons}`,
      ),
    );
  }

  const replaced = replacedInstances(status);
  const loaded = status.instances.filter((instance) => instance.state !== "unloaded" && !replaced.has(instance));
  const unprobed = Map.groupBy(
    loaded.filter((instance) => instance.probe?.state === "off"),
    (instance) => instance.probe.reason,
  );
  for (const [reason, instances] of unprobed) {
    problems.push(
      problem("warning", `The copy probe is off in ${listed(names(instances))}`, reason, instances[0].probe.remedy),
    );
  }
  for (const { source, probe } of status.servers) {
    // Without a GPU there is nothing for the server's probe to miss.
    const hasGpu =
      scope.sources.some((other) => other.name === source && other.gpu) ||
      loaded.some((instance) => instance.source === source && instance.kind?.toLowerCase() === "gpu");
    if (probe?.state === "off" && hasGpu) {
      problems.push(
        problem("warning", `The copy probe is off in tritonserver at ${source}`, probe.reason, probe.remedy),
      );
    }
  }

  const lostCopies = sum([...loaded, ...status.servers].map((row) => row.lost_copies ?? 0));
  if (lostCopies > 0) {
    problems.push(
      problem(
        "warning",
        `The probe lost ${format.plural(lostCopies, "copy record")}`,
        "Copies came faster than they could be read, so some are missing or inferred",
      ),
    );
  }

  problems.push(...silenceProblems(loaded));
  const faulty = loaded.filter((instance) => tally(instance.faults) > 0);
  if (faulty.length) {
    problems.push(
      problem(
        "warning",
        `The mixin had faults in ${listed(names(faulty))}`,
        "Inference went on; Triton's log has the first of each",
      ),
    );
  }
  for (const { model, reason } of status.failed) problems.push(problem("warning", `${model} failed to load`, reason));
  if (status.refusing_batches) {
    const remedy = "Set TENSORHOP_TOKEN in Triton's environment to this service's";
    problems.push(problem("warning", "Reports are being refused", "Their token is missing or wrong", remedy));
  }
  for (const [reason, rows] of Map.groupBy(status.unreported, (row) => row.reason))
    problems.push(problem("info", `${listed(names(rows))} never reported`, reason, rows[0].remedy));
  return problems;
}

/** Whether something other than a missing mixin is known to keep models from reporting. */
export const hasOtherReason = (status) =>
  status.refusing_batches || status.unreported.some((row) => !["unknown", "no_mixin"].includes(row.cause));
