// Places one connected group of models with dagre. Each model's box holds its card and the labels of the edges that
// leave it, so labels never overlap each other, however many callers share a callee.
import { Graph, layout } from "../../vendor/dagre/dagre.esm.js";
import { sum } from "../core/numbers.js";

const FAN = 20;
const ACROSS = { rankdir: "LR", ranksep: 116, nodesep: 12, edgesep: 4 };
const DOWN = { rankdir: "TB", ranksep: 34, nodesep: 24, edgesep: 10 };
// Room for a wire that turns back.
const TURN = 24;
// Beside the labels, between wires on their way down.
const WIRE_GAP = 7;
// From this many models, the best ranking takes longer than it is worth.
export const LARGE_GROUP = 60;

/** dagre's boxes by model, the ranks that they are in, and the points of each edge. `axis` is the one ranks follow. */
function runDagre(models, leaving, options, axis, sizeOf, card) {
  // dagre keeps its nodes in plain objects, where a model named "constructor" would be trouble.
  const ids = new Map(models.map((model, index) => [model, `n${index}`]));
  const graph = new Graph().setGraph({
    ...options,
    ranker: models.length > LARGE_GROUP ? "tight-tree" : "network-simplex",
  });
  for (const model of models) graph.setNode(ids.get(model), leaving(model).length ? sizeOf(model) : { ...card });
  const edges = models.flatMap(leaving);
  for (const { source, target } of edges) if (source !== target) graph.setEdge(ids.get(source), ids.get(target), {});
  layout(graph);

  const boxes = new Map(models.map((model) => [model, graph.node(ids.get(model))]));
  const rankAt = (point) => Math.round(point[axis]);
  const ranks = new Map();
  for (const [centre, members] of Map.groupBy(boxes.values(), rankAt)) {
    const half = Math.max(...members.map((box) => (axis === "x" ? box.width : box.height))) / 2;
    ranks.set(centre, { members, from: centre - half, to: centre + half });
  }
  const turnsBack = (edge) => rankAt(boxes.get(edge.target)) <= rankAt(boxes.get(edge.source));
  /** Where an edge skips a rank, dagre kept a lane free for it. */
  const lanes = (edge) =>
    turnsBack(edge)
      ? []
      : graph
          .edge(ids.get(edge.source), ids.get(edge.target))
          .points.slice(1, -1)
          .filter((point) => ranks.has(rankAt(point)))
          .map((point) => ({
            from: ranks.get(rankAt(point)).from,
            to: ranks.get(rankAt(point)).to,
            at: axis === "x" ? point.y : point.x,
          }));
  const { width, height } = graph.graph();
  return {
    boxes,
    ranks,
    rankOf: (box) => ranks.get(rankAt(box)),
    lanes,
    edges,
    width,
    height,
    turn: edges.some(turnsBack) ? TURN : 0,
  };
}

/** dagre lines boxes up with their neighbours, which leaves holes. Returns the height without them. */
function closeUp(columns) {
  const filled = (boxes) => sum(boxes, (box) => box.height);
  const height = Math.max(...columns.map((boxes) => filled(boxes) + (boxes.length - 1) * ACROSS.nodesep));
  for (const boxes of columns) {
    const gap = Math.max(ACROSS.nodesep, (height - filled(boxes)) / boxes.length);
    let y = (height - filled(boxes) - (boxes.length - 1) * gap) / 2;
    for (const box of boxes.toSorted((a, b) => a.y - b.y)) {
      box.y = y + box.height / 2;
      y += box.height + gap;
    }
  }
  return height;
}

/** Left to right, with labels beside the cards. It suits many callers that share callees. */
export function placeAcross(models, leaving, { card, label }) {
  const sizeOf = (model) => ({
    width: card.width + FAN + label.width,
    height: Math.max(card.height, leaving(model).length * label.height),
  });
  const { boxes, ranks, rankOf, lanes, edges, width, height, turn } = runDagre(
    models,
    leaving,
    ACROSS,
    "x",
    sizeOf,
    card,
  );
  const needsHoles = edges.some((edge) => lanes(edge).length > 0);
  const closed = needsHoles ? height : closeUp([...ranks.values()].map((rank) => rank.members));

  const [cards, labels] = [new Map(), new Map()];
  for (const [model, box] of boxes) {
    const x = rankOf(box).from;
    cards.set(model, { ...card, x, y: Math.round(box.y - card.height / 2) });
    const ordered = leaving(model).toSorted((a, b) => boxes.get(a.target).y - boxes.get(b.target).y);
    ordered.forEach((edge, index) => {
      const y = Math.round(box.y + (index - ordered.length / 2) * label.height);
      labels.set(edge, {
        x: x + card.width + FAN,
        y,
        width: label.width,
        height: label.height - 1,
        lanes: lanes(edge),
      });
    });
  }
  return { cards, labels, down: false, width: width + turn, height: closed + turn / 2 };
}

/** Top to bottom, with labels under the cards. It suits a chain, such as an ensemble. */
export function placeDown(models, leaving, { card, label }) {
  const sizeOf = (model) => ({
    width: FAN + label.width + (leaving(model).length + 1) * WIRE_GAP,
    height: card.height + 4 + leaving(model).length * label.height,
  });
  const { boxes, rankOf, lanes, width, height, turn } = runDagre(models, leaving, DOWN, "y", sizeOf, card);

  const [cards, labels] = [new Map(), new Map()];
  for (const [model, box] of boxes) {
    const [x, rank] = [Math.round(box.x - box.width / 2), rankOf(box)];
    cards.set(model, { ...card, x, y: rank.from });
    // The first label's wire runs outermost, so it should be the one that ends furthest right.
    const heading = (edge) => lanes(edge)[0]?.at ?? boxes.get(edge.target).x;
    const ordered = leaving(model).toSorted((a, b) => heading(b) - heading(a));
    ordered.forEach((edge, index) => {
      const y = rank.from + card.height + 4 + index * label.height;
      const exit = { from: y, to: rank.to, at: x + FAN + label.width + (ordered.length - index + 1) * WIRE_GAP };
      // Wires from one card cross the gap below it at different heights.
      const shift = ((ordered.length - 1) / 2 - index) * Math.min(WIRE_GAP, 14 / ordered.length);
      labels.set(edge, {
        shift,
        x: x + FAN,
        y,
        width: label.width,
        height: label.height - 1,
        lanes: [exit, ...lanes(edge)],
      });
    });
  }
  return { cards, labels, down: true, width: width + turn, height: height + turn / 2 };
}
