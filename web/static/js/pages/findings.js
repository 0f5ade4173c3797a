import { pageUrl, parameter } from "../core/address.js";
import { apiUrl } from "../core/api.js";
import { byId, html } from "../core/dom.js";
import * as format from "../core/format.js";
import { startPage } from "../core/page.js";
import { patch } from "../core/patch.js";
import { findingDetail } from "../views/finding-detail.js";
import { findingList } from "../views/finding-link.js";
import { card, empty, meter, table, verdict } from "../views/widgets.js";
import { isPossible, POSSIBLE_RULE } from "../views/wording.js";

// Until one is chosen, the first that was shown stays, even if the ranking changes under it.
let firstShown = null;

/** A request does not know its findings' ids, so it names a round trip by what it has. The closest is taken. */
function ofRoundTrip(findings) {
  const fit = (finding) =>
    2 * (finding.line === parameter("line")) + (isPossible(finding) === (parameter("rule") === POSSIBLE_RULE));
  return findings
    .filter((finding) => finding.model === parameter("model") && finding.cause === parameter("cause"))
    .sort((a, b) => fit(b) - fit(a))[0];
}

function choose(findings) {
  if (parameter("finding")) return findings.find((finding) => finding.id === parameter("finding"));
  if (parameter("model")) return ofRoundTrip(findings);
  const chosen = findings.find((finding) => finding.id === firstShown) ?? findings[0];
  firstShown = chosen?.id;
  return chosen;
}

const modelLink = (row) => html("a", { href: pageUrl("", { model: row.model }) }, row.model);

function healthy({ on_gpu: onGpu, time }) {
  const timeColumns = [
    ["Model", modelLink],
    ["Own time", (row) => format.duration(row.own_ns), "number"],
    ["Share", (row) => format.percent(row.share), "number"],
    [html("span", { class: "unseen" }, "Share as a bar"), (row) => meter(row.share), "quarter"],
  ];
  const gpuColumns = [
    ["Tensor", (row) => row.tensor],
    ["Arriving at", modelLink],
    ["Size", (row) => format.bytes(row.bytes), "number"],
  ];
  return [
    card("Where the time goes", time.length ? table(timeColumns, time) : empty("No request in this window.")),
    card("Tensors that stayed on the GPU", onGpu.length ? table(gpuColumns, onGpu) : empty("None in this window.")),
  ];
}

startPage({
  reads: (scope) => ({ answer: apiUrl("findings", scope.query) }),
  draw({ answer }) {
    const chosen = choose(answer.findings);
    const gone = html("div", { class: "card" }, empty("That finding does not occur in this source and window."));
    const list = (findings) =>
      findingList(findings, (finding) => ({ "data-view": true, "aria-current": finding === chosen && "true" }));
    const { certain, possible } = Object.groupBy(answer.findings, (finding) =>
      isPossible(finding) ? "possible" : "certain",
    );
    const lists = [certain && list(certain), possible && [html("h2", {}, "Open questions"), list(possible)]];
    patch(byId("verdict"), verdict(answer.verdict));
    patch(
      byId("findings"),
      answer.findings.length > 0 && html("nav", { class: "card", "aria-label": "Findings" }, lists),
      chosen ? findingDetail(chosen, answer) : (parameter("finding") || parameter("model")) && gone,
    );
    patch(byId("healthy"), healthy(answer.healthy));
  },
});
