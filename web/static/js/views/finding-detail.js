// One finding in full: what happens, what it costs, and the change to make.
import { pageUrl, traceUrl } from "../core/address.js";
import { html } from "../core/dom.js";
import * as format from "../core/format.js";
import { breakable } from "./names.js";
import { certaintyLine, pathList } from "./way.js";
import { badge, code, facts, muted, prose, section } from "./widgets.js";
import { findingTitle, isPossible, QUESTION, saving } from "./wording.js";

const copyButton = (id, what) =>
  html(
    "button",
    { class: "button", type: "button", "data-copy": id, "data-keep": true, "aria-label": `Copy ${what}` },
    "Copy",
  );

const change = ([index, { file, line, before, after }]) =>
  html(
    "div",
    { class: "change" },
    muted(before == null ? "add" : line == null ? "replace" : `line ${line}`),
    html(
      "div",
      {},
      before != null &&
        html("pre", { class: ["wrapped", "removed", !after && "deleted"] }, html("del", {}, breakable(before))),
      after && html("pre", { class: "wrapped added" }, html("ins", { id: `edit-${index}` }, breakable(after))),
    ),
    after ? copyButton(`edit-${index}`, `change ${index + 1}, to ${file}`) : badge("critical", "delete"),
  );

const editsToFile = ([file, edits]) => html("div", { class: "edit" }, code(breakable(file)), edits.map(change));

const advice = (finding) => html("p", {}, prose(finding.advice));

function fix(finding) {
  if (isPossible(finding)) return section("What would settle it", html("div", { class: "advice" }, advice(finding)));
  if (finding.fix == null) return section("Fix", muted("No change is advised."));
  return section(
    "Fix",
    html("div", { class: "spread advice" }, advice(finding), copyButton("fix", "the fix")),
    // What that button copies: the advice with every edit, for a ticket.
    html("pre", { id: "fix", class: "unseen", "aria-hidden": "true" }, finding.fix),
    [...Map.groupBy(finding.edits.entries(), ([, { file }]) => file)].map(editsToFile),
  );
}

export const findingDetail = (finding, answer) =>
  html(
    "article",
    { class: "card finding", "data-key": finding.id },
    html(
      "header",
      {},
      html(
        "div",
        { class: "row" },
        html("h2", {}, findingTitle(finding)),
        badge(finding.severity, finding.severity),
        muted(code(finding.rule)),
      ),
      html("p", {}, isPossible(finding) && html("strong", {}, `${QUESTION} `), prose(finding.summary)),
    ),
    facts(
      [
        !isPossible(finding) && ["Saving per request", saving(finding)],
        finding.predicted_rate != null && ["After the fix", format.approximately(format.rate(finding.predicted_rate))],
        !isPossible(finding) && ["Median cost", format.duration(finding.cost_ns)],
        ["Of the model's requests", format.total(format.percent(finding.share), answer)],
        ["Requests", format.total(format.count(finding.count), answer)],
      ],
      "figures",
    ),
    finding.certainty &&
      section(isPossible(finding) ? "What was seen" : "The way", pathList(finding), certaintyLine(finding)),
    !finding.certainty && finding.path.length > 0 && section("The line", pathList(finding)),
    fix(finding),
    section(
      "Evidence",
      facts([
        ["Model", html("a", { href: pageUrl("graph", { model: finding.model }) }, breakable(finding.model))],
        finding.tensor && ["Tensor", breakable(finding.tensor)],
        finding.line && ["Source line", code(breakable(finding.line))],
        finding.saving_basis && ["Estimate", finding.saving_basis],
        finding.examples.length > 0 && [
          "Examples",
          html(
            "span",
            { class: "row" },
            finding.examples.map((id, index) => html("a", { href: traceUrl(id) }, `Request ${index + 1}`)),
          ),
        ],
      ]),
    ),
  );
