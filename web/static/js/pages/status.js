import { apiUrl } from "../core/api.js";
import { byId, html } from "../core/dom.js";
import * as format from "../core/format.js";
import { sum } from "../core/numbers.js";
import { startPage } from "../core/page.js";
import { patch } from "../core/patch.js";
import { hasOtherReason } from "../views/liveness.js";
import { badge, card, code, facts, muted, mutedLine, problemNotice, table, verdict } from "../views/widgets.js";

const TONES = {
  reporting: "ok",
  on: "ok",
  up: "ok",
  ok: "ok",
  silent: "warning",
  off: "warning",
  starting: "info",
  down: "critical",
  failed: "critical",
};
const state = (name) => badge(TONES[name], name);

function probe(found) {
  if (!found) return format.UNKNOWN;
  const reason = found.reason ?? (found.state === "waiting" && "no CUDA in use");
  return [state(found.state), reason && muted(` ${reason}`), found.state === "off" && mutedLine(found.remedy)];
}

/** The API gives an instance's drops and faults as a count, or as counts by reason. */
const tally = (counts) => (typeof counts === "number" ? counts : sum(Object.values(counts ?? {})));

const losses = (counts) => (tally(counts) > 0 ? badge("warning", format.count(tally(counts))) : "0");

const ofCore = (overhead) =>
  overhead?.background_cores != null && `${format.percent(overhead.background_cores)} of a core`;

function overhead(spent) {
  const background = ofCore(spent);
  return [
    spent?.request_ns == null
      ? muted(spent ? "too few requests" : format.UNKNOWN)
      : `≈${format.duration(spent.request_ns)}, ${format.percent(spent.share)} of its time`,
    mutedLine(background && `and ${background}`),
  ];
}

const INSTANCES_NOTE =
  "Overhead, drops and faults count from each instance's start. Overhead is a floor: the time that tensorhop " +
  "measured in its own code, for each request and, as a share of a core, in the background. " +
  "It leaves out the tap's work in tritonserver, and the probe's for each copy.";

const lastHeard = (row) => row.last_seen_s != null && `heard ${format.seconds(Math.round(row.last_seen_s))} ago`;

function instances(status, scope) {
  return table(
    [
      ["Model", (row) => [html("strong", {}, row.model), muted(` v${row.version}`)]],
      scope.shown.length > 1 && ["Server", (row) => row.source],
      ["Instance", (row) => [row.instance, mutedLine(format.dotted(row.kind, `pid ${row.pid}`))]],
      ["State", (row) => [state(row.state), !scope.recording && mutedLine(lastHeard(row))], "tight"],
      ["Copy probe", (row) => probe(row.probe)],
      ["Sample rate", (row) => [format.percent(row.sample_rate), row.sample === "auto" && muted(" auto")], "number"],
      ["Overhead", (row) => overhead(row.overhead), "number"],
      ["Dropped", (row) => losses(row.dropped), "number"],
      ["Faults", (row) => losses(row.faults), "number"],
    ],
    status.instances,
  );
}

const tap = (found) =>
  found
    ? [
        state(found.state),
        found.reason && muted(` ${found.reason}`),
        ofCore(found.overhead) && html("div", { class: "muted tight" }, `Collector: ${ofCore(found.overhead)}`),
      ]
    : muted("Not loaded, so only Python models are traced. ", code("tensorhop run"), " loads it.");

const openRequests = (open, scope) =>
  table(
    [
      ["Model", (row) => html("strong", {}, row.model)],
      scope.shown.length > 1 && ["Server", (row) => row.source],
      ["State", (row) => state(row.state)],
      ["Age", (row) => format.duration(row.age_ns), "number"],
      ["Quiet for", (row) => format.duration(row.quiet_ns), "number"],
      ["Responses", (row) => format.count(row.responses), "number"],
    ],
    open,
  );

const servers = (status) =>
  table(
    [
      ["Server", (row) => row.source],
      ["Tap", (row) => tap(status.taps.find((one) => one.source === row.source))],
      ["Copy probe in tritonserver", (row) => probe(row.probe)],
      [
        "Copies tied to no request",
        (row) => format.dotted(format.count(row.unattributed.copies), format.bytes(row.unattributed.bytes)),
        "number",
      ],
    ],
    status.servers,
  );

const service = (status) =>
  html(
    "div",
    { class: "padded" },
    facts([
      ["Version", status.version],
      ["Trace store", [state(status.store.state), " ", status.store.message]],
      [
        "Dropped in this window",
        Object.entries(status.dropped)
          .map(([reason, spans]) => `${reason}: ${format.count(spans)}`)
          .join(", ") || "none",
      ],
      ...status.tritons.map((triton) => ["Triton", [code(triton.url), " ", state(triton.state), " ", triton.error]]),
      !status.tritons.length &&
        !status.taps.length && [
          "Triton",
          muted("Not watched. ", code("--triton URL"), " tells when it is down, or has no model with the mixin."),
        ],
    ]),
  );

const unreported = (status) =>
  table(
    [
      ["Model", (row) => row.model],
      ["Server", (row) => row.source],
      ["Why", (row) => row.reason],
    ],
    status.unreported,
  );

/** The tables count from each process's start, so they can show a loss that is no problem of this window. */
function earlierLosses({ instances, taps, shed }) {
  const counted = (rows, key, noun) => {
    const all = sum(rows, (row) => tally(row[key]));
    return all > 0 && format.plural(all, noun);
  };
  const dropped = counted(instances, "dropped", "span");
  const faults = counted([...instances, ...taps], "faults", "fault");
  const copies = counted(instances, "lost_copies", "copy record");
  return [
    dropped && `${dropped} dropped outside this window`,
    copies && `${copies} lost`,
    faults && `${faults} counted`,
    tally(shed) > 0 && "some totals kept without their detail",
  ].filter(Boolean);
}

function summary(status, scope) {
  const serious = status.problems.filter((problem) => problem.severity !== "info");
  const reporting = status.instances.filter((instance) => scope.recording || instance.state === "reporting").length;
  const tapped = status.taps.filter((one) => scope.recording || one.state === "on").length;
  const who = [
    tapped && format.plural(tapped, "server"),
    (reporting || !tapped) && format.plural(reporting, "model instance"),
  ];
  const heard = `${who.filter(Boolean).join(" and ")} ${scope.recording ? "in this recording" : "reporting"}`;
  if (serious.length)
    return { level: serious[0].severity, text: `${heard}, and ${format.plural(serious.length, "problem")}.` };
  if (!reporting && !tapped) return { level: "empty", text: "No model instance is reporting." };
  const lost = earlierLosses(status);
  return lost.length
    ? { level: "info", text: `${heard}, with ${lost.join(", and ")}.` }
    : { level: "ok", text: `${heard}, and nothing is lost.` };
}

startPage({
  reads: (scope) => ({ status: apiUrl("status", scope.query) }),
  draw({ status }, scope) {
    patch(
      byId("problems"),
      verdict(summary(status, scope)),
      status.problems.map((problem) => problemNotice(problem)),
    );
    byId("onboarding").hidden = hasOtherReason(status) || status.instances.length + status.taps.length > 0;
    const open = status.taps.flatMap((one) => one.open.map((request) => ({ ...request, source: one.source })));
    const openCount = format.count(sum(status.taps, (one) => one.open_count));
    patch(
      byId("status"),
      html(
        "div",
        { class: "columns" },
        card("Service", service(status)),
        status.servers.length > 0 && card("Servers", servers(status)),
      ),
      open.length > 0 && card(`Requests open for more than a second: ${openCount}`, openRequests(open, scope)),
      status.instances.length > 0 &&
        card("Model instances", instances(status, scope), html("p", { class: "padded muted" }, INSTANCES_NOTE)),
      status.unreported.length > 0 && card("Python models that never reported", unreported(status)),
    );
  },
});
