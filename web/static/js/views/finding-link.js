// A finding in a few lines, as a link to the whole of it.
import { pageUrl } from "../core/address.js";
import { html, icon } from "../core/dom.js";
import * as format from "../core/format.js";
import { breakable } from "./names.js";
import { findingTitle, isPossible, saving } from "./wording.js";

export const severityIcon = (tone) =>
  html("span", { class: ["severity", tone], role: "img", "aria-label": tone }, icon(tone));

export function findingLink(finding, attributes = {}, text = breakable(format.dotted(finding.model, finding.tensor))) {
  return html(
    "a",
    { class: "finding-link", href: pageUrl("findings", { finding: finding.id }), ...attributes },
    severityIcon(isPossible(finding) ? "question" : finding.severity),
    html("strong", {}, findingTitle(finding)),
    html("span", { class: "saving approximate" }, finding.saving_ns > 0 && `saves ${saving(finding)}`),
    html("span", { class: "where muted" }, text),
  );
}

export const findingList = (findings, attributes = () => ({})) =>
  html(
    "ul",
    { class: "finding-list" },
    findings.map((finding) => html("li", { "data-key": finding.id }, findingLink(finding, attributes(finding)))),
  );
