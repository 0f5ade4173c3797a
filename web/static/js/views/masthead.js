// The bar on every page: live or recorded, the source and time, and what went wrong with the connection.
import { pageUrl, serviceUrl } from "../core/address.js";
import { apiUrl, read } from "../core/api.js";
import { byId, html, icon } from "../core/dom.js";
import { patch } from "../core/patch.js";
import { liveness } from "./liveness.js";
import { drawScopeBar, wireScopeBar } from "./scope-bar.js";
import { notice } from "./widgets.js";
import { recordingLabel } from "./wording.js";

export function wireMasthead(togglePause) {
  if (byId("source")) wireScopeBar();
  byId("pause")?.addEventListener("click", togglePause);
  read(apiUrl("session")).then(
    (session) => (byId("sign-out").hidden = !session.signed_in),
    // The page's own reads say what is wrong.
    () => {},
  );
}

function mode({ scope, status, paused, overdue, failure, showsSource }) {
  const pill = (tone, text, symbol) => html("span", { class: ["mode", tone] }, symbol ? icon(symbol) : html("i"), text);
  if (failure?.kind === "lost") return pill("critical", "Reconnecting");
  if (failure?.kind === "signed-out") return pill("critical", "Signed out");
  if (overdue) return pill("critical", "No answer");
  if (paused) return pill("", "Paused");
  if (failure || !status || !showsSource(scope)) return null;
  if (scope.recording) return pill("recording", recordingLabel(scope.recording), "recording");
  return scope.past ? pill("", "History", "clock") : pill(...liveness(status, scope));
}

function failureNotice({ failure, overdue }) {
  const button = (href, text) => html("a", { class: "button", href }, text);
  const old = "This is the last that was seen; the page keeps trying.";
  switch (failure?.kind) {
    case "lost":
      return notice("critical", `The connection to the service is lost. ${old}`);
    case "signed-out":
      return notice(
        "critical",
        "Your session has ended.",
        button(location.pathname + location.search, "Sign in again"),
      );
    case "refused":
      return html(
        "div",
        { class: "refused" },
        notice("critical", failure.message, button(serviceUrl(""), "Back to the overview")),
      );
    default:
      return overdue && notice("critical", `The service has stopped answering. ${old}`);
  }
}

export function drawMasthead(state) {
  const { scope, status } = state;
  patch(byId("mode"), mode(state));
  patch(byId("failure"), failureNotice(state));
  byId("pause")?.setAttribute("aria-pressed", state.paused);
  for (const link of document.querySelectorAll("a[data-scoped]")) link.href = pageUrl(link.href.split("?")[0]);
  if (!scope) return;
  if (byId("source")) drawScopeBar(scope, status);
  if (byId("pause")) byId("pause").hidden = scope.recording !== null && !state.paused;
  if (status) {
    const problems = status.problems.filter((problem) => problem.severity !== "info");
    byId("problem-count").hidden = !problems.length;
    patch(byId("problem-count"), problems.length);
  }
}
