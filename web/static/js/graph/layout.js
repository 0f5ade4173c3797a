// Lays out the whole graph: each connected group in the direction that suits it, and the groups side by side.
import { sum } from "../core/numbers.js";
import { LARGE_GROUP, placeAcross, placeDown } from "./group-layout.js";
import { sizesFor } from "./sizes.js";
import { routeWires } from "./wires.js";

const GROUP_GAP = 36;
// Of the graph's frame on a laptop. The real one is not used, so that resizing the window rearranges nothing.
const SCREEN_ASPECT = 1.8;
// Up to this many edges there is room to label both directions of a call.
const ROOMY_EDGES = 10;

export const edgeKey = (edge) => JSON.stringify([edge.source, edge.target, edge.kind, edge.ensemble]);

/** Equal for graphs with the same models and edges, whatever their numbers. */
export const topologyKey = (graph) =>
  JSON.stringify([graph.nodes.map((node) => node.model).sort(), graph.edges.map(edgeKey).sort()]);

function connectedGroups(models, edges) {
  const neighbours = new Map(models.map((model) => [model, []]));
  for (const { source, target } of edges) {
    neighbours.get(source).push(target);
    neighbours.get(target).push(source);
  }
  const seen = new Set();
  const groups = [];
  for (const model of models) {
    if (seen.has(model)) continue;
    const group = new Set([model]);
    for (const member of group) for (const other of neighbours.get(member)) group.add(other);
    for (const member of group) seen.add(member);
    groups.push([...group].sort());
  }
  return groups.sort((a, b) => b.length - a.length);
}

function placeGroup(models, leaving, sizes) {
  const across = placeAcross(models, leaving, sizes);
  // Two columns fit the frame as they are.
  if (models.length > LARGE_GROUP || new Set([...across.cards.values()].map((card) => card.x)).size <= 2) return across;
  const down = placeDown(models, leaving, sizes);
  const size = (group) => Math.max(group.width, group.height * SCREEN_ASPECT);
  return size(down) < size(across) ? down : across;
}

/** `{cards, labels, wires, lines, sizes, width, height}`: by model, by edge key, and the lines of text in a label. */
export function layOut({ nodes, edges }) {
  const models = nodes.map((node) => node.model).sort();
  const bySource = Map.groupBy(
    edges.toSorted((a, b) => (edgeKey(a) < edgeKey(b) ? -1 : 1)),
    (edge) => edge.source,
  );
  const lines = edges.length <= ROOMY_EDGES && edges.some((edge) => edge.kind === "bls") ? 2 : 1;
  const sizes = sizesFor(models, edges, lines);
  const groups = connectedGroups(models, edges).map((group) =>
    placeGroup(group, (model) => bySource.get(model) ?? [], sizes),
  );

  const area = sum(groups, (group) => (group.width + GROUP_GAP) * (group.height + GROUP_GAP));
  const shelfWidth = Math.max(Math.sqrt(area * SCREEN_ASPECT), ...groups.map((group) => group.width));
  const placed = { cards: new Map(), labels: new Map(), wires: new Map(), lines, sizes, width: 0, height: 0 };
  let [x, y] = [0, 0];
  for (const group of groups) {
    if (x > 0 && x + group.width > shelfWidth) [x, y] = [0, placed.height + GROUP_GAP];
    const moved = (box) => ({ ...box, x: box.x + x, y: box.y + y });
    for (const [model, card] of group.cards) placed.cards.set(model, moved(card));
    for (const [edge, label] of group.labels) placed.labels.set(edgeKey(edge), moved(label));
    for (const [edge, wire] of routeWires(group))
      placed.wires.set(edgeKey(edge), { ...wire, transform: `translate(${x} ${y})` });
    placed.width = Math.max(placed.width, x + group.width);
    placed.height = Math.max(placed.height, y + group.height);
    x += group.width + GROUP_GAP;
  }
  return placed;
}
