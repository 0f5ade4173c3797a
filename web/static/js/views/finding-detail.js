// One finding in full: what happens, what it costs, and the change to make.
import { pageUrl, traceUrl } from "../core/address.js";
import { html } from "../core/dom.js";
import * as format from "../core/format.js";
import { badge, code, facts, muted, section } from "./widgets.js";
import { findingTitle } from "./wording.js";

const copyButton = (id, what) =>
  html(
    "button",
    { class: "button", type: "button", "data-copy": id, "data-keep": true, "aria-label": `Copy ${what}` },
    "Copy",
  );

function edit({ file, line, before, after }, index) {
  return html(
    "div",
    { class: "edit" },
    html(
      "div",
      { class: "spread" },
      html("span", {}, code(line == null ? file : `${file}:${line}`), before == null && muted(" · add at the end")),
      after && copyButton(`edit-${index}`, `the change to ${file}`),
    ),
    before != null && html("pre", { class: "wrapped removed" }, html("del", {}, before)),
    after && html("pre", { class: "wrapped added" }, html("ins", { id: `edit-${index}` }, after)),
  );
}

function fix(finding) {
  if (finding.fix == null) return section("Fix", muted("No change is advised."));
  return section(
    "Fix",
    html(
      "div",
      { class: "snippet" },
      html("pre", { id: "fix", class: "wrapped" }, finding.fix),
      copyButton("fix", "the fix"),
    ),
    finding.edits?.map(edit),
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
      html("p", {}, finding.summary),
    ),
    facts(
      [
        ["Saving a request", format.approximately(format.duration(finding.saving_ns))],
        ["Median cost", format.duration(finding.cost_ns)],
        ["Of the model's requests", format.total(format.percent(finding.share), answer)],
        ["Requests", format.total(format.count(finding.count), answer)],
      ],
      "figures",
    ),
    fix(finding),
    section(
      "Evidence",
      facts([
        ["Model", html("a", { href: pageUrl("", { model: finding.model }) }, finding.model)],
        finding.tensor && ["Tensor", finding.tensor],
        finding.line && ["Source line", code(finding.line)],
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
