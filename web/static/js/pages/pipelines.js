import { bindField, pageUrl, parameter } from "../core/address.js";
import { apiUrl } from "../core/api.js";
import { byId, html } from "../core/dom.js";
import * as format from "../core/format.js";
import { holdWhileInUse } from "../core/hold.js";
import { startPage } from "../core/page.js";
import { patch } from "../core/patch.js";
import { folded } from "../pipeline/groups.js";
import { drawPipeline, usesGpu } from "../pipeline/picture.js";
import { hidesItsQueue, rank } from "../pipeline/ranking.js";
import { stepTable } from "../pipeline/table.js";
import { findingLink, severityIcon } from "../views/finding-link.js";
import { drawHeadline } from "../views/headline.js";
import { breakable } from "../views/names.js";
import { empty, facts, notice, prose, viewLink } from "../views/widgets.js";
import { findingTitle } from "../views/wording.js";

const holdOrder = holdWhileInUse(byId("ranking").parentElement, () => page.redraw());
let worst = null;
// What was last scrolled to. A refresh leaves the scrolling to the reader.
let followed = null;

function trouble({ pipeline, findings, level, nonFinite }) {
  if (findings.length)
    return format.dotted(findingTitle(findings[0]), findings.length > 1 && `${findings.length - 1} more`);
  if (pipeline.errors > 0) return format.plural(pipeline.errors, "error");
  if (nonFinite) return "NaN or infinity in answers";
  if (pipeline.saturated) return "At its limit";
  if (hidesItsQueue(pipeline)) return "Its queue is not seen";
  if (level === "ok") return "No findings";
  return pipeline.steps.length ? "Not all of it was seen" : "No request recorded";
}

const row = (entry, chosen) =>
  html(
    "li",
    { "data-key": entry.pipeline.model },
    viewLink(
      { pipeline: entry.pipeline.model, open: null },
      { class: "ranked", "aria-current": entry === chosen && "true" },
      severityIcon(entry.level),
      html("strong", {}, breakable(entry.pipeline.model)),
      html("span", { class: "muted" }, trouble(entry)),
    ),
  );

function heading({ model, requests, rate, errors, latency_ns: latency }) {
  const link = (path, text) => html("a", { href: pageUrl(path, { model }) }, text);
  return [
    html(
      "div",
      {},
      html("h2", {}, breakable(model)),
      html(
        "p",
        { class: "onward" },
        link("timeline", "Latency"),
        link("traces", "Requests"),
        link("graph", "Call graph"),
      ),
    ),
    facts(
      [
        ["Requests", format.dotted(format.count(requests), format.rate(rate))],
        ["Errors", format.count(errors)],
        ["p50", format.duration(latency?.p50)],
        ["p99", format.duration(latency?.p99)],
      ],
      "figures",
    ),
  ];
}

function toggledGroups() {
  try {
    return [...JSON.parse(parameter("open"))];
  } catch {
    return [];
  }
}

function shownOf({ pipeline, findings }) {
  const flagged = new Set(findings.filter((finding) => finding.severity !== "info").map((finding) => finding.model));
  const toggled = toggledGroups();
  return { pipeline: folded(pipeline, flagged, toggled), findings, toggled };
}

/** Within `frame` alone: the page itself stays where it is. */
function scrollTo(element, frame) {
  if (!element) return;
  const [box, edge] = [element.getBoundingClientRect(), frame.getBoundingClientRect()];
  if (box.left < edge.left || box.right > edge.right)
    frame.scrollLeft += box.left - edge.left - (edge.width - box.width) / 2;
  if (box.top < edge.top || box.bottom > edge.bottom)
    frame.scrollTop += box.top - edge.top - (edge.height - box.height) / 2;
}

function follow(entry) {
  const flagged = byId("picture").querySelector(".flagged");
  const place = [...byId("ranking").children].findIndex((item) => item.querySelector("[aria-current]"));
  const now = JSON.stringify([entry?.pipeline.model, flagged?.dataset.key, place, innerWidth]);
  if (now === followed) return;
  followed = now;
  scrollTo(flagged, byId("picture"));
  scrollTo(byId("ranking").children[place], byId("ranking"));
}

function drawTable(shown) {
  byId("step-table").hidden = !shown;
  patch(byId("step-table"), shown ? stepTable(shown.pipeline, usesGpu(shown.pipeline)) : null);
}

function drawChosen(entry) {
  patch(byId("pipeline-heading"), entry ? heading(entry.pipeline) : html("h2", {}, breakable(parameter("pipeline"))));
  const shown = entry?.pipeline.steps.length && shownOf(entry);
  const drawn = shown && drawPipeline(shown, byId("picture").clientWidth);
  const absent = entry ? "None of its requests has ended and been recorded" : "No client called it";
  patch(byId("picture"), drawn ? drawn.picture : empty(`${absent} in this window.`));
  patch(byId("picture-notes"), drawn ? drawn.notes : null);
  byId("headroom").hidden = !entry?.pipeline.headroom;
  patch(byId("headroom"), prose(entry?.pipeline.headroom ?? ""));
  // The table's first layout would hold up the picture's first paint.
  requestAnimationFrame(() => setTimeout(() => drawTable(shown)));
  const items = entry?.findings.map((one) =>
    html("li", { "data-key": one.id }, findingLink(one, {}, prose(one.summary))),
  );
  const unseen = entry?.level === "question" && entry.unseen.map(({ title }) => `${title}.`).join(" ");
  patch(
    byId("pipeline-findings"),
    unseen && notice("info", [html("strong", {}, "Not all of it was seen. "), unseen], null, "question"),
    items?.length > 0 &&
      html("section", { class: "card", "aria-label": "Findings" }, html("ul", { class: "finding-list" }, items)),
  );
}

const page = startPage({
  reads: (scope) => ({ pipelines: apiUrl("pipelines", scope.query), findings: apiUrl("findings", scope.query) }),
  draw(answers, scope) {
    const { pipelines, findings, status } = answers;
    drawHeadline(answers, scope);
    const ranked = rank(pipelines.pipelines, findings.findings, status.problems);
    const known = [ranked, status.instances, status.taps, status.unreported];
    byId("onboarding").hidden = known.some((list) => list.length > 0);
    byId("pipelines").hidden = !ranked.length;
    if (!ranked.length) return;
    const view = JSON.stringify(scope.query);
    const byName = new Map(ranked.map((entry) => [entry.pipeline.model, entry]));
    // Until one is chosen the worst is shown. It gives way only to one of another level, so that it can be read.
    if (byName.get(worst)?.level !== ranked[0].level) worst = ranked[0].pipeline.model;
    const chosen = byName.get(parameter("pipeline") ?? worst);
    const wanted = (parameter("find") ?? "").trim().toLowerCase();
    const matches = (name) => byName.get(name)?.pipeline.models.some((model) => model.toLowerCase().includes(wanted));
    const order = holdOrder(view, [...byName.keys()]).rows.filter(matches);
    patch(
      byId("ranking"),
      order.length
        ? order.map((name) => row(byName.get(name), chosen))
        : html("li", {}, empty("No pipeline has such a model.")),
    );
    drawChosen(chosen);
    follow(chosen);
  },
});

const search = byId("search");
bindField(search, "find");
search.addEventListener("keydown", (event) => event.key === "Enter" && byId("ranking").querySelector("a")?.click());
addEventListener("resize", page.redraw);
