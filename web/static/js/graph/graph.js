// Draws the model graph. It is laid out again only when a model or an edge comes or goes.
import { svg } from "../core/dom.js";
import { patch } from "../core/patch.js";
import { cardElement, labelElement, wireElement } from "./elements.js";
import { edgeKey, layOut, topologyKey } from "./layout.js";
import { findMatches } from "./search.js";
import { createViewport } from "./viewport.js";

function enclosing(boxes) {
  const [x, y] = [Math.min(...boxes.map((box) => box.x)), Math.min(...boxes.map((box) => box.y))];
  const [right, bottom] = [
    Math.max(...boxes.map((box) => box.x + box.width)),
    Math.max(...boxes.map((box) => box.y + box.height)),
  ];
  return { x, y, width: right - x, height: bottom - y };
}

const asGroup = (matches) => ({
  models: matches.map((match) => match.model).filter(Boolean),
  edges: matches.map((match) => match.edge).filter(Boolean),
});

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
  const viewport = createViewport(frame, canvas, () => placed && whatIsNear() !== filled && render());
  let topology, placed, shown, filled;
  let pointed = null;
  // The match in view is known by its key, since others come and go on a live page.
  let [matches, currentKey] = [null, null];

  const cardBox = (model) => placed.cards.get(model);
  const labelBox = (edge) => placed.labels.get(edgeKey(edge));
  const wireBox = (edge) => enclosing([cardBox(edge.source), labelBox(edge), cardBox(edge.target)]);

  function whatIsNear() {
    const boxes = [...placed.cards.values(), ...placed.labels.values(), ...shown.graph.edges.map(wireBox)];
    return boxes.map(viewport.nearby()).join();
  }

  function render() {
    const { graph, selection } = shown;
    const isNear = viewport.nearby();
    filled = whatIsNear();
    const chosen = picked(graph, selection);
    const found = matches && asGroup(matches);
    const matchOf = new Map(matches?.map((match) => [match.edge ?? match.model, match]));
    const bright = neighbourhood(graph, pointed ? picked(graph, pointed) : (found ?? chosen));
    const among = (group, item) => group !== null && (group.models.includes(item) || group.edges.includes(item));
    const look = (item, box) => ({
      near: isNear(box),
      faint: (bright.size > 0 || found !== null) && !bright.has(item),
      found: matchOf.get(item),
      current: matchOf.has(item) && matchOf.get(item).key === currentKey,
      chosen: among(chosen, item),
    });

    const mostBytes = Math.max(0, ...graph.edges.map((edge) => edge.bytes ?? 0));
    const wires = graph.edges
      .filter((edge) => isNear(wireBox(edge)))
      .sort((a, b) => (a.round_trips > 0) - (b.round_trips > 0))
      .map((edge) => wireElement(edge, placed.wires.get(edgeKey(edge)), mostBytes, look(edge, wireBox(edge))));
    const card = (node) => cardElement(node, graph, cardBox(node.model), look(node.model, cardBox(node.model)));
    const label = (edge) => labelElement(edge, graph, labelBox(edge), placed.lines, look(edge, labelBox(edge)));

    // The tab order follows the picture: each card, then the edges that leave it.
    const nodes = graph.nodes.toSorted(
      (a, b) => cardBox(a.model).x - cardBox(b.model).x || cardBox(a.model).y - cardBox(b.model).y,
    );
    const leaving = Map.groupBy(graph.edges, (edge) => edge.source);
    const labels = (node) =>
      leaving
        .get(node.model)
        ?.sort((a, b) => labelBox(a).y - labelBox(b).y)
        .map(label);
    patch(
      canvas,
      svg("svg", { width: placed.width, height: placed.height, "aria-hidden": "true" }, wires),
      nodes.map((node) => [card(node), labels(node)]),
    );
  }

  function point(element) {
    const next = element ? { model: element.dataset.model, target: element.dataset.target } : null;
    if (next?.model === pointed?.model && next?.target === pointed?.target) return;
    pointed = next;
    render();
  }
  frame.addEventListener("pointerover", (event) => point(event.target.closest("[data-model]")));
  frame.addEventListener("pointerleave", () => point(null));

  const position = () => matches.findIndex((match) => match.key === currentKey);
  const progress = () => matches && { matches, index: position() };

  function goTo(match) {
    currentKey = match?.key ?? null;
    const box = match && (match.edge ? labelBox(match.edge) : cardBox(match.model));
    // The bar above grows with the match's name, and the graph may be laid out again.
    if (box) viewport.reveal(box, () => goTo(matches?.[position()]));
  }

  return {
    viewport,
    /** To the next match, or with -1 the one before. Like `draw`, it returns `{matches, index}`, or null with no search. */
    step(by) {
      if (matches?.length) {
        goTo(matches.at((position() + by) % matches.length));
        render();
      }
      return progress();
    },
    draw(next) {
      const otherSource = shown?.source !== next.source;
      const otherSearch = shown?.search !== next.search;
      const otherSelection = JSON.stringify(shown?.selection) !== JSON.stringify(next.selection);
      shown = next;
      const key = topologyKey(next.graph);
      if (key !== topology || otherSource) {
        topology = key;
        placed = layOut(next.graph);
        canvas.style.setProperty("--callee", `${placed.sizes.callee}px`);

        const worst = next.graph.nodes.reduce((a, b) => (b.round_trips > a.round_trips ? b : a));
        const busiest = next.graph.nodes.reduce((a, b) => (b.requests > a.requests ? b : a));
        const focus = cardBox(next.selection.model) ?? cardBox((worst.round_trips > 0 ? worst : busiest).model);
        viewport.setContent(placed, focus, otherSource);
      }
      if (otherSelection) {
        const { models, edges } = picked(next.graph, next.selection);
        const [box] = [...models.map(cardBox), ...edges.map(labelBox)];
        if (box) viewport.reveal(box);
      }
      matches = next.search?.trim() ? findMatches(next.graph, next.search) : null;
      if (matches && (otherSearch || otherSource || position() < 0)) goTo(matches[0]);
      render();
      return progress();
    },
  };
}
