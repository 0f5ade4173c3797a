// The path of each edge: from the caller's card to its label, and on to the callee.

const ARROW = 7;
const middle = (box) => box.y + box.height / 2;
const sideways = (x1, y1, x2, y2) => `C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}`;

/** Down, across at half height, and down again, with round corners. */
function downwards(x1, y1, x2, y2, shift) {
  const half = (y1 + y2) / 2 + shift;
  const corner = Math.sign(x2 - x1) * Math.min(12, Math.abs(x2 - x1) / 2);
  return `Q${x1} ${half} ${x1 + corner} ${half}H${x2 - corner}Q${x2} ${half} ${x2} ${y2}`;
}

function across(label, source, target, offset) {
  let [x, y] = [label.x + label.width, middle(label)];
  const [start, end, arrival] = [source.x + source.width, target.x - ARROW, middle(target) + offset];
  let path = `M${start} ${middle(source)}${sideways(start, middle(source), label.x, y)}M${x} ${y}`;
  if (end < x) {
    // A model that calls itself, or its own caller.
    const below = Math.max(label.y + label.height, source.y + source.height, target.y + target.height) + 7;
    path += `C${x + 24} ${y} ${x + 24} ${below} ${x} ${below}H${end}C${end - 16} ${below} ${end - 16} ${arrival} ${end} ${arrival}`;
  } else {
    for (const lane of label.lanes) {
      path += `${sideways(x, y, lane.from, lane.at)}H${lane.to}`;
      [x, y] = [lane.to, lane.at];
    }
    path += sideways(x, y, end, arrival);
  }
  return { path, arrow: `M${end - 1} ${arrival - 4}l${ARROW + 1} 4l${-ARROW - 1} 4z` };
}

function down(label, source, target, offset, outside) {
  const [exit, ...lanes] = label.lanes;
  const level = middle(label);
  let path = `M${source.x + 10} ${source.y + source.height}V${level - 6}q0 6 6 6H${label.x}M${label.x + label.width} ${level}H${exit.at - 8}`;
  let [x, y] = [exit.at, exit.to];
  path += `q8 0 8 8V${y}`;
  const [arrival, end] = [target.x + target.width / 2 + 2 * offset, target.y - ARROW];
  if (target.y <= source.y) {
    // A model that calls itself, or its own caller: around the outside.
    path += `v8H${outside}V${end - 5}H${arrival}V${end}`;
  } else {
    for (const lane of lanes) {
      path += `${downwards(x, y, lane.at, lane.from, label.shift)}V${lane.to}`;
      [x, y] = [lane.at, lane.to];
    }
    path += downwards(x, y, arrival, end, label.shift);
  }
  return { path, arrow: `M${arrival - 4} ${end - 1}l4 ${ARROW + 1}l4 ${-ARROW - 1}z` };
}

/** `{path, arrow}` for each edge of a group. Wires arrive spread over the card's side, in the order that they come. */
export function routeWires(group) {
  const { cards, labels } = group;
  const wires = new Map();
  const from = ([, label]) => label.lanes.at(-1)?.at ?? label.y;
  for (const [model, arriving] of Map.groupBy(labels, ([edge]) => edge.target)) {
    const target = cards.get(model);
    const step = Math.min(9, (target.height - 8) / arriving.length);
    arriving.sort((a, b) => from(a) - from(b));
    arriving.forEach(([edge, label], index) => {
      const offset = (index - (arriving.length - 1) / 2) * step;
      wires.set(edge, (group.down ? down : across)(label, cards.get(edge.source), target, offset, group.width));
    });
  }
  return wires;
}
