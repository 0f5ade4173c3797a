// The graph's cards, labels and wires as elements. `look` is `{near, faint, found, current, chosen}`, where `found` is its match.
// What is not near the frame is an empty link with a name: it costs little, and the keyboard still reaches it.
import { html, svg } from "../core/dom.js";
import * as format from "../core/format.js";
import { viewLink } from "../views/widgets.js";
import { cardContent, cardTip, carriesTrip, labelContent, labelTip, leadingTensor } from "./cards.js";
import { edgeKey } from "./layout.js";

const tone = (edge) => (carriesTrip(edge) ? "trip" : format.isGpu(leadingTensor(edge.tensors)?.device) && "gpu");

const placement = (box, look, ...classes) => ({
  class: [...classes, look.faint && "faint", look.found && "found", look.current && "current"],
  style: { left: `${box.x}px`, top: `${box.y}px`, width: `${box.width}px`, height: `${box.height}px` },
  "aria-current": look.chosen && "true",
});

export function cardElement(node, graph, box, look) {
  const troubles = [node.round_trips > 0 && ", causes round trips", node.errors > 0 && ", has errors"]
    .filter(Boolean)
    .join("");
  return viewLink(
    { model: node.model, target: null, tensor: null },
    {
      ...placement(box, look, "node", node.round_trips > 0 && "trip", !node.witnesses.length && "outside"),
      "data-key": `model ${node.model}`,
      "data-model": node.model,
      "data-tip": look.near && cardTip(node, graph),
      "aria-label": !look.near && node.model + troubles,
    },
    look.near && [cardContent(node), troubles && html("span", { class: "unseen" }, troubles)],
  );
}

export function labelElement(edge, graph, box, lines, look) {
  const name = `${edge.source} to ${edge.target}${carriesTrip(edge) ? ", round trip" : ""}`;
  return viewLink(
    { model: edge.source, target: edge.target, tensor: null },
    {
      ...placement(box, look, "edge", tone(edge)),
      "data-key": edgeKey(edge),
      "data-model": edge.source,
      "data-target": edge.target,
      "data-tip": look.near && labelTip(edge, graph),
      "aria-label": !look.near && name,
    },
    look.near && [html("span", { class: "unseen" }, `${name}: `), labelContent(edge, lines, look.found?.tensor)],
  );
}

export function wireElement(edge, { path, arrow, transform }, mostBytes, look) {
  // In steps of half a pixel, so that wires do not shimmer as totals drift.
  const width = 1 + Math.round(6 * Math.sqrt((edge.bytes ?? 0) / (mostBytes || 1))) / 2;
  return svg(
    "g",
    { "data-key": edgeKey(edge), class: [look.faint && "faint"], transform },
    svg("path", {
      class: ["wire", tone(edge)],
      d: path,
      "stroke-width": Math.max(carriesTrip(edge) ? 2 : 1, width),
    }),
    svg("path", { class: ["arrow", tone(edge)], d: arrow }),
  );
}
