// Whether the servers in view are still heard. The service outlives them, so its answering says nothing of that.
import * as format from "../core/format.js";

/** "live", "silent" (it may hang) or "ended". */
function stateOf(source, status) {
  if (source.gone) return "ended";
  const own = (rows) => rows.filter((row) => row.source === source.name).map((row) => row.state);
  // The tap knows best: the models of a frozen server go on reporting from their own processes.
  const taps = own(status.taps).filter((state) => state !== "off");
  if (taps.includes("silent")) return "silent";
  const states = [...taps, ...own(status.instances)];
  if (states.includes("on") || states.includes("reporting")) return "live";
  // Only polled, which its Triton's state then tells about.
  if (!states.length) return "live";
  return states.includes("silent") ? "silent" : "ended";
}

/** Whether something other than a missing mixin is known to keep models from reporting. */
export const hasOtherReason = (status) =>
  status.refusing_batches || status.unreported.some((row) => !["unknown", "no_mixin"].includes(row.cause));

/** The tone and the text of the badge. */
export function liveness(status, scope) {
  const states = scope.shown.map((source) => stateOf(source, status));
  const live = states.filter((state) => state === "live").length;
  const silent = states.filter((state) => state === "silent").length;
  // A watched address does not say which server it is, so it cannot speak against one that is heard by name.
  const heardByName =
    scope.name !== null && scope.live.length > 1 && live > 0 && status.instances.length + status.taps.length > 0;
  const down = heardByName ? 0 : status.tritons.filter((triton) => triton.state === "down").length;
  if (scope.name !== null && scope.shown[0]?.gone) {
    return ["", `Gone, last heard ${format.time(scope.shown[0].last_seen)}`];
  }
  if (down) return live > down ? ["warning", "Partly live"] : ["critical", "Triton is down"];
  if (live) return silent ? ["warning", "Partly live"] : ["ok", "Live"];
  if (silent) return ["critical", "Not reporting"];
  return states.length ? ["warning", "Stopped"] : ["", "Waiting for a model"];
}
