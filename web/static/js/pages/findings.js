import { navigate, pageUrl, parameter, viewUrl } from "../core/address.js";
import { apiUrl } from "../core/api.js";
import { byId, html } from "../core/dom.js";
import * as format from "../core/format.js";
import { startPage } from "../core/page.js";
import { patch } from "../core/patch.js";
import { findingDetail } from "../views/finding-detail.js";
import { findingList } from "../views/finding-link.js";
import {
  card,
  empty,
  fillSelect,
  meter,
  mutedLine,
  notice,
  pager,
  table,
  verdict,
  viewLink,
} from "../views/widgets.js";
import { isPossible, POSSIBLE_RULE } from "../views/wording.js";

const PAGE = 25;
const SORTS = [
  ["", "Most important first"],
  ["last_seen", "Last seen first"],
  ["first_seen", "Newest first"],
  ["count", "Most frequent first"],
];
const GROUPS = { active: null, possible: "Open questions", resolved: "Resolved" };
const NO_CHOICE = { finding: null, model: null, cause: null, line: null, rule: null };
const isResolved = (finding) => finding.state === "resolved";
const groupOf = (finding) => (isResolved(finding) ? "resolved" : isPossible(finding) ? "possible" : "active");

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

const modelLink = (row) => html("a", { href: pageUrl("graph", { model: row.model }) }, row.model);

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

/** The page is the one that has the chosen finding, so that a link to a finding needs no page in it. */
function list(findings, chosen) {
  const start = PAGE * Math.floor(Math.max(0, findings.indexOf(chosen)) / PAGE);
  const shown = findings.slice(start, start + PAGE);
  const groups = Object.entries(Object.groupBy(shown, groupOf)).map(([group, members]) => [
    GROUPS[group] && html("h2", {}, GROUPS[group]),
    findingList(
      members.map((finding) => (isResolved(finding) ? { ...finding, severity: "ok", saving_ns: null } : finding)),
      (finding) => ({
        "data-view": true,
        href: viewUrl({ ...NO_CHOICE, finding: finding.id }),
        "aria-current": finding.id === chosen?.id && "true",
      }),
    ),
  ]);
  const turn = (first, text) => first && viewLink({ ...NO_CHOICE, finding: first.id }, { class: "button" }, text);
  const place = `${start + 1} to ${start + shown.length} of ${format.count(findings.length)}`;
  return html(
    "nav",
    { class: "card", "aria-label": "Findings" },
    groups,
    pager(place, turn(findings[start - PAGE], "Previous"), turn(findings[start + PAGE], "Next")),
  );
}

function detail(finding, answer) {
  const seen = `First seen ${format.time(finding.first_seen)}, last seen ${format.time(finding.last_seen)}.`;
  const resolved = [html("strong", {}, "Resolved. "), `The model has gone on serving without it. ${seen}`];
  const article = findingDetail(finding, answer);
  article.firstChild.append(
    isResolved(finding) ? notice("ok", resolved) : finding.first_seen == null ? "" : mutedLine(seen),
  );
  return article;
}

function missing(scope) {
  const wider = scope.window !== "all" && viewLink({ window: "all" }, {}, "Look beyond this window");
  return html("div", { class: "card" }, empty("That finding does not occur in this source and window. ", wider));
}

startPage({
  reads: (scope) => ({ answer: apiUrl("findings", { ...scope.query, sort: parameter("sort") }) }),
  draw({ answer }, scope) {
    const findings = Object.keys(GROUPS).flatMap((group) => answer.findings.filter((one) => groupOf(one) === group));
    const chosen = choose(findings);
    byId("sort").hidden = findings.length < 2;
    fillSelect(byId("sort"), SORTS, parameter("sort") ?? "");
    patch(byId("verdict"), verdict(answer.verdict));
    patch(
      byId("findings"),
      findings.length > 0 && list(findings, chosen),
      chosen ? detail(chosen, answer) : (parameter("finding") || parameter("model")) && missing(scope),
    );
    patch(byId("healthy"), healthy(answer.healthy));
  },
});

byId("sort").addEventListener("change", ({ target }) => {
  firstShown = null;
  navigate({ ...NO_CHOICE, sort: target.value });
});
