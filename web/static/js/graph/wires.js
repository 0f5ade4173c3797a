// The path of each edge: from the caller's card to its label, and on to the callee.

const ARROW = 7;
const middle = (box) => box.y + box.height / 2;
const curve = (x1, y1, x2, y2) => `C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}`;

function route(label, source, target, arrival) {
  let [x, y] = [label.x + label.width, middle(label)];
  const [end, edge] = [target.x - ARROW, source.x + source.width];
  let path = label.stacked
    ? `M${source.x + 10} ${source.y + source.height}V${y - 6}q0 6 6 6H${label.x}`
    : `M${edge} ${middle(source)}${curve(edge, middle(source), label.x, y)}`;
  path += `M${x} ${y}`;
  if (end < x) {
    // A model that calls itself, or its own caller.
    const below = Math.max(label.y + label.height, source.y + source.height, target.y + target.height) + 7;
    path += `C${x + 24} ${y} ${x + 24} ${below} ${x} ${below}H${end}C${end - 16} ${below} ${end - 16} ${arrival} ${end} ${arrival}`;
  } else {
    for (const lane of label.lanes) {
      path += `${curve(x, y, lane.left, lane.y)}H${lane.right}`;
      [x, y] = [lane.right, lane.y];
    }
    path += curve(x, y, end, arrival);
  }
  return { path, arrow: `M${end - 1} ${arrival - 4}l${ARROW + 1} 4l${-ARROW - 1} 4z` };
}

/** `{path, arrow}` by edge key. Wires arrive spread over the card's side, in the order that they come from. */
export function routeWires({ cards, labels }) {
  const wires = new Map();
  const from = ([, label]) => label.lanes.at(-1)?.y ?? label.y;
  for (const [model, arriving] of Map.groupBy(labels, ([, label]) => label.target)) {
    const target = cards.get(model);
    const step = Math.min(9, (target.height - 8) / arriving.length);
    arriving.sort((a, b) => from(a) - from(b));
    arriving.forEach(([key, label], index) => {
      const arrival = middle(target) + (index - (arriving.length - 1) / 2) * step;
      wires.set(key, route(label, cards.get(label.source), target, arrival));
    });
  }
  return wires;
}
