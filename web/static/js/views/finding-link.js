// A finding in a few lines, as a link to the whole of it.
import { pageUrl } from "../core/address.js";
import { html, icon } from "../core/dom.js";
import * as format from "../core/format.js";
import { findingTitle } from "./wording.js";

export const severityIcon = (finding) =>
  html(
    "span",
    { class: ["severity", finding.severity], role: "img", "aria-label": finding.severity },
    icon(finding.severity),
  );

export function findingLink(finding, attributes = {}, text = format.dotted(finding.model, finding.tensor)) {
  const saving = finding.saving_ns > 0 && `saves ${format.approximately(format.duration(finding.saving_ns))}`;
  return html(
    "a",
    { class: "finding-link", href: pageUrl("findings", { finding: finding.id }), ...attributes },
    severityIcon(finding),
    html("strong", {}, findingTitle(finding)),
    html("span", { class: "saving approximate" }, saving),
    html("span", { class: "where muted" }, text),
  );
}

export const findingList = (findings, attributes = () => ({})) =>
  html(
    "ul",
    { class: "finding-list" },
    findings.map((finding) => html("li", { "data-key": finding.id }, findingLink(finding, attributes(finding)))),
  );
