// The bar on every page: live or recorded, the source and window, and what went wrong with the connection.
import { navigate, pageUrl, serviceUrl } from "../core/address.js";
import { byId, html, icon } from "../core/dom.js";
import * as format from "../core/format.js";
import { patch } from "../core/patch.js";
import { findProblems } from "./problems.js";
import { fillSelect, notice } from "./widgets.js";
import { recordingLabel, sourceLabel } from "./wording.js";

const WINDOWS = ["60", "300", "900", "3600", "all"];
const windowLabel = (window) =>
  window === "all" ? "Everything" : `Last ${Number(window) > 0 ? format.seconds(Number(window)) : window}`;

export function wireMasthead(togglePause) {
  // A selection or a window made for one source rarely suits another.
  const reset = { window: null, model: null, target: null, tensor: null, finding: null };
  byId("source")?.addEventListener("change", (event) => navigate({ ...reset, source: event.target.value }));
  byId("window")?.addEventListener("change", (event) => navigate({ window: event.target.value }));
  byId("pause")?.addEventListener("click", togglePause);
}

function mode({ scope, paused, failure, showsSource }) {
  const pill = (tone, text, symbol) => html("span", { class: ["mode", tone] }, symbol ? icon(symbol) : html("i"), text);
  if (failure?.kind === "lost") return pill("critical", "Reconnecting");
  if (failure?.kind === "signed-out") return pill("critical", "Signed out");
  if (!scope || !showsSource(scope)) return null;
  if (scope.recording) return pill("recording", recordingLabel(scope.recording), "recording");
  if (paused) return pill("", "Paused");
  return scope.live.length ? pill("ok", "Live") : pill("", "Waiting for a model");
}

function failureNotice(failure) {
  const button = (href, text) => html("a", { class: "button", href }, text);
  switch (failure?.kind) {
    case "lost":
      return notice(
        "critical",
        "The connection to the service is lost. This is the last that was seen; the page keeps trying.",
      );
    case "signed-out":
      return notice(
        "critical",
        "Your session has ended.",
        button(location.pathname + location.search, "Sign in again"),
      );
    case "refused":
      return notice("critical", failure.message, button(serviceUrl(""), "Back to the overview"));
  }
}

function drawScope(scope) {
  if (byId("source")) {
    // A lone live server needs no entry beside the default one.
    const alone = !scope.fallback && scope.live.length === 1 ? scope.live[0].name : null;
    const named = scope.sources
      .filter((source) => source.name !== alone)
      .map((source) => [source.name, sourceLabel(source)]);
    const options = scope.fallback ? named : [["", alone ?? "All live servers"], ...named];
    fillSelect(byId("source"), options, scope.name === alone ? "" : (scope.name ?? ""));
  }
  if (byId("window")) {
    fillSelect(
      byId("window"),
      WINDOWS.map((window) => [window, windowLabel(window)]),
      scope.window,
      windowLabel,
    );
  }
  if (byId("pause")) byId("pause").hidden = scope.recording !== null;
}

export function drawMasthead(state) {
  patch(byId("mode"), mode(state));
  patch(byId("failure"), failureNotice(state.failure));
  byId("pause")?.setAttribute("aria-pressed", state.paused);
  for (const link of document.querySelectorAll("a[data-scoped]")) link.href = pageUrl(link.href.split("?")[0]);
  if (state.scope) drawScope(state.scope);
  if (state.status) {
    const problems = findProblems(state.status, state.scope).filter((problem) => problem.tone !== "info");
    byId("problem-count").hidden = !problems.length;
    patch(byId("problem-count"), problems.length);
  }
}
