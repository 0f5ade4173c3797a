// Places the graph. Each model's box holds its card and the labels of the edges that leave it, so labels never
// overlap each other or a wire, however many callers share a callee.
import { Graph, layout } from "../../vendor/dagre/dagre.esm.js";

const CARD = { width: 222, height: 46 };
const LABEL = { width: 412, line: 23 };
const FAN = 20;
const COLUMN_GAP = 116;
const ROW_GAP = 12;
const GROUP_GAP = 36;
const SCREEN_ASPECT = 1.9;
// Up to this many edges there is room to label both directions.
const ROOMY_EDGES = 10;
// A longer chain has its labels under the cards, which makes it a third narrower.
const WIDE_COLUMNS = 3;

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

function isLongChain(models, leaving) {
  let column = models;
  for (let depth = 0; depth < WIDE_COLUMNS; depth++) {
    column = [
      ...new Set(
        column.flatMap((model) =>
          leaving(model)
            .map((edge) => edge.target)
            .filter((target) => target !== model),
        ),
      ),
    ];
  }
  return column.length > 0;
}

/** dagre lines boxes up with their neighbours, which leaves holes. Two columns can close up and keep their order. */
function closeUp(columns) {
  const filled = (boxes) => boxes.reduce((sum, box) => sum + box.height, 0);
  const height = Math.max(...columns.map((boxes) => filled(boxes) + (boxes.length - 1) * ROW_GAP));
  for (const boxes of columns) {
    const gap = Math.max(ROW_GAP, (height - filled(boxes)) / boxes.length);
    let y = (height - filled(boxes) - (boxes.length - 1) * gap) / 2;
    for (const box of boxes.toSorted((a, b) => a.y - b.y)) {
      box.y = y + box.height / 2;
      y += box.height + gap;
    }
  }
  return height;
}

function placeGroup(models, leaving, labelHeight) {
  const stacked = isLongChain(models, leaving);
  // dagre keeps its nodes in plain objects, where a model named "constructor" would be trouble.
  const ids = new Map(models.map((model, index) => [model, `n${index}`]));
  const graph = new Graph().setGraph({
    rankdir: "LR",
    nodesep: ROW_GAP,
    edgesep: 4,
    ranksep: stacked ? COLUMN_GAP / 2 : COLUMN_GAP,
  });
  for (const model of models) {
    const labels = leaving(model).length * labelHeight;
    const size = stacked
      ? { width: FAN + LABEL.width, height: CARD.height + labels + 4 }
      : { width: CARD.width + FAN + LABEL.width, height: Math.max(CARD.height, labels) };
    graph.setNode(ids.get(model), labels ? size : { ...CARD });
  }
  const edges = models.flatMap(leaving);
  for (const { source, target } of edges) if (source !== target) graph.setEdge(ids.get(source), ids.get(target), {});
  layout(graph);

  const boxes = new Map(models.map((model) => [model, graph.node(ids.get(model))]));
  const byCentre = Map.groupBy(boxes.values(), (box) => Math.round(box.x));
  const height = byCentre.size === 2 ? closeUp([...byCentre.values()]) : graph.graph().height;
  const columns = new Map();
  for (const [centre, members] of byCentre) {
    const half = Math.max(...members.map((box) => box.width)) / 2;
    columns.set(centre, { left: centre - half, right: centre + half });
  }

  const cards = new Map();
  const labels = new Map();
  for (const [model, box] of boxes) {
    const column = columns.get(Math.round(box.x));
    const top = box.y - (stacked ? box.height : CARD.height) / 2;
    cards.set(model, { ...CARD, x: column.left, y: Math.round(top) });
    const ordered = leaving(model).toSorted((a, b) => boxes.get(a.target).y - boxes.get(b.target).y);
    const first = stacked ? top + CARD.height + 4 : box.y - (ordered.length * labelHeight) / 2;
    ordered.forEach((edge, index) => {
      const target = boxes.get(edge.target);
      const points = edge.target === model ? [] : graph.edge(ids.get(model), ids.get(edge.target)).points;
      // Where the edge skips a column, dagre kept a lane free for it.
      const lanes = points
        .filter((point) => point.x > box.x + 1 && point.x < target.x - 1 && columns.has(Math.round(point.x)))
        .map((point) => ({ ...columns.get(Math.round(point.x)), y: point.y }));
      labels.set(edgeKey(edge), {
        x: column.left + (stacked ? 0 : CARD.width) + FAN,
        y: Math.round(first + index * labelHeight),
        width: LABEL.width,
        height: labelHeight - 1,
        source: model,
        target: edge.target,
        stacked,
        lanes,
      });
    });
  }
  // Room for a wire that turns back.
  const turns = edges.some((edge) => boxes.get(edge.target).x <= boxes.get(edge.source).x) ? GROUP_GAP : 0;
  return { cards, labels, width: graph.graph().width + turns, height: height + turns / 2 };
}

/** `{cards, labels, lines, width, height}`: boxes by model and by edge key, and the lines of text in a label. */
export function layOut({ nodes, edges }) {
  const models = [
    ...new Set([...nodes.map((node) => node.model), ...edges.flatMap((edge) => [edge.source, edge.target])]),
  ].sort();
  const bySource = Map.groupBy(
    edges.toSorted((a, b) => (edgeKey(a) < edgeKey(b) ? -1 : 1)),
    (edge) => edge.source,
  );
  const lines = edges.length <= ROOMY_EDGES ? 2 : 1;
  const groups = connectedGroups(models, edges).map((group) =>
    placeGroup(group, (model) => bySource.get(model) ?? [], lines * LABEL.line),
  );

  // Unrelated pipelines go side by side on shelves, in about the shape of the screen.
  const area = groups.reduce((sum, group) => sum + (group.width + GROUP_GAP) * (group.height + GROUP_GAP), 0);
  const shelfWidth = Math.max(Math.sqrt(area * SCREEN_ASPECT), ...groups.map((group) => group.width));
  const placed = { cards: new Map(), labels: new Map(), lines, width: 0, height: 0 };
  let [x, y] = [0, 0];
  for (const group of groups) {
    if (x > 0 && x + group.width > shelfWidth) [x, y] = [0, placed.height + GROUP_GAP];
    for (const [model, card] of group.cards) placed.cards.set(model, { ...card, x: card.x + x, y: card.y + y });
    for (const [key, label] of group.labels) {
      const lanes = label.lanes.map((lane) => ({ left: lane.left + x, right: lane.right + x, y: lane.y + y }));
      placed.labels.set(key, { ...label, x: label.x + x, y: label.y + y, lanes });
    }
    placed.width = Math.max(placed.width, x + group.width);
    placed.height = Math.max(placed.height, y + group.height);
    x += group.width + GROUP_GAP;
  }
  return placed;
}
