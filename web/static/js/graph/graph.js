// Draws the model graph. It is laid out again only when a model or an edge comes or goes.
import { html, svg } from "../core/dom.js";
import * as format from "../core/format.js";
import { patch } from "../core/patch.js";
import { viewLink } from "../views/widgets.js";
import { cardContent, cardTip, labelContent, labelTip, leadingTensor } from "./cards.js";
import { edgeKey, layOut, topologyKey } from "./layout.js";
import { createViewport } from "./viewport.js";

const position = (box) => ({
  left: `${box.x}px`,
  top: `${box.y}px`,
  width: `${box.width}px`,
  height: `${box.height}px`,
});

// In steps of half a pixel, so that wires do not shimmer as totals drift.
const wireWidth = (bytes, most) => 1 + Math.round(6 * Math.sqrt((bytes ?? 0) / (most || 1))) / 2;

function matching(graph, search) {
  const has = (name) => name.toLowerCase().includes(search.toLowerCase());
  const edges = graph.edges.filter((edge) => edge.tensors.some((tensor) => has(tensor.name)));
  return { models: graph.nodes.map((node) => node.model).filter(has), edges };
}

/** The models and edges to keep bright: those named, the edges that touch a named model, and all their ends. */
function neighbourhood(graph, { models, edges }) {
  const named = new Set(models);
  const lit = new Set([...edges, ...graph.edges.filter((edge) => named.has(edge.source) || named.has(edge.target))]);
  return new Set([...named, ...lit, ...[...lit].flatMap((edge) => [edge.source, edge.target])]);
}

function picked(graph, { model, target }) {
  if (!target) return { models: graph.nodes.some((node) => node.model === model) ? [model] : [], edges: [] };
  return { models: [], edges: graph.edges.filter((edge) => edge.source === model && edge.target === target) };
}

export function createGraph(frame, canvas) {
  const viewport = createViewport(frame, canvas);
  let topology, placed, shown;
  let pointed = null;

  function render() {
    const { graph, selection, search } = shown;
    const chosen = picked(graph, selection);
    const found = search ? matching(graph, search) : null;
    const subject = pointed ? picked(graph, pointed) : (found ?? chosen);
    const bright = neighbourhood(graph, subject);
    const faint = (item) => (bright.size > 0 || found) && !bright.has(item) && "faint";
    const most = Math.max(0, ...graph.edges.map((edge) => edge.bytes ?? 0));
    const tone = (edge) => (edge.round_trips > 0 ? "trip" : format.isGpu(leadingTensor(edge.tensors)?.device) && "gpu");

    const wire = (edge) =>
      svg(
        "g",
        { "data-key": edgeKey(edge), class: [faint(edge)], transform: placed.wires.get(edgeKey(edge)).transform },
        svg("path", {
          class: ["wire", tone(edge)],
          d: placed.wires.get(edgeKey(edge)).path,
          "stroke-width": Math.max(edge.round_trips > 0 ? 2 : 1, wireWidth(edge.bytes, most)),
        }),
        svg("path", { class: ["arrow", tone(edge)], d: placed.wires.get(edgeKey(edge)).arrow }),
      );
    const label = (edge) =>
      viewLink(
        { model: edge.source, target: edge.target, tensor: null },
        {
          class: ["edge", tone(edge), faint(edge), found?.edges.includes(edge) && "found"],
          style: position(placed.labels.get(edgeKey(edge))),
          "aria-current": chosen.edges.includes(edge) && "true",
          "data-key": edgeKey(edge),
          "data-model": edge.source,
          "data-target": edge.target,
          "data-tip": labelTip(edge, graph),
        },
        html(
          "span",
          { class: "unseen" },
          `${edge.source} to ${edge.target}${edge.round_trips > 0 ? ", round trip" : ""}: `,
        ),
        labelContent(edge, placed.lines),
      );
    const card = (node) =>
      viewLink(
        { model: node.model, target: null, tensor: null },
        {
          class: [
            "node",
            node.round_trips > 0 && "trip",
            !node.instrumented && "outside",
            faint(node.model),
            found?.models.includes(node.model) && "found",
          ],
          style: position(placed.cards.get(node.model)),
          "aria-current": chosen.models.includes(node.model) && "true",
          "data-key": `model ${node.model}`,
          "data-model": node.model,
          "data-tip": cardTip(node, graph),
        },
        cardContent(node),
        html(
          "span",
          { class: "unseen" },
          node.round_trips > 0 && ", causes round trips",
          node.errors > 0 && ", has errors",
        ),
      );

    // The tab order follows the picture: each card, then the edges that leave it.
    const box = (node) => placed.cards.get(node.model);
    const nodes = graph.nodes.toSorted((a, b) => box(a).x - box(b).x || box(a).y - box(b).y);
    const top = (edge) => placed.labels.get(edgeKey(edge)).y;
    const leaving = Map.groupBy(
      graph.edges.toSorted((a, b) => top(a) - top(b)),
      (edge) => edge.source,
    );
    const tripsOnTop = graph.edges.toSorted((a, b) => (a.round_trips > 0) - (b.round_trips > 0));
    patch(
      canvas,
      svg("svg", { width: placed.width, height: placed.height, "aria-hidden": "true" }, tripsOnTop.map(wire)),
      nodes.map((node) => [card(node), leaving.get(node.model)?.map(label)]),
    );
    return found;
  }

  function point(element) {
    const next = element ? { model: element.dataset.model, target: element.dataset.target } : null;
    if (next?.model === pointed?.model && next?.target === pointed?.target) return;
    pointed = next;
    render();
  }
  frame.addEventListener("pointerover", (event) => point(event.target.closest("[data-model]")));
  frame.addEventListener("pointerleave", () => point(null));

  function reveal({ models, edges }) {
    const boxes = [
      ...models.map((model) => placed.cards.get(model)),
      ...edges.map((edge) => placed.labels.get(edgeKey(edge))),
    ];
    if (!boxes.length) return;
    const [x, y] = [Math.min(...boxes.map((box) => box.x)), Math.min(...boxes.map((box) => box.y))];
    const [right, bottom] = [
      Math.max(...boxes.map((box) => box.x + box.width)),
      Math.max(...boxes.map((box) => box.y + box.height)),
    ];
    viewport.reveal({ x, y, width: right - x, height: bottom - y });
  }

  return {
    viewport,
    revealMatches: () => shown?.search && reveal(matching(shown.graph, shown.search)),
    /** Returns what `search` matched, or null without one. */
    draw(next) {
      const otherSource = shown?.source !== next.source;
      shown = next;
      const key = topologyKey(next.graph);
      if (key !== topology || otherSource) {
        topology = key;
        placed = layOut(next.graph);

        const worst = next.graph.nodes.reduce((a, b) => (b.round_trips > a.round_trips ? b : a));
        const focus = next.selection.model ?? (worst.round_trips > 0 ? worst.model : null);
        viewport.setContent(placed, placed.cards.get(focus) ?? { x: 0, y: 0, width: 0, height: 0 }, otherSource);
      }
      return render();
    },
  };
}
