// Turns a trace's spans and calls into the waterfall's rows.

// From this many calls to one model, a loop is one row until it is opened.
const FOLD_FROM = 6;
// A double holds a time since 1970 to 256 ns, so calls that only touch can seem to overlap.
const ROUNDING_NS = 1000;

export const endOf = (item) => item.start_ns + (item.duration_ns ?? 0);
const byStart = (a, b) => a.start_ns - b.start_ns;

export const queueOf = (span) => ({ start_ns: span.start_ns - (span.queue_ns ?? 0), duration_ns: span.queue_ns ?? 0 });
const withQueue = (span) => ({ ...queueOf(span), duration_ns: span.duration_ns + (span.queue_ns ?? 0) });

export const errorOf = (row) => row.span?.error ?? row.call?.error;

function row(key, model, parts) {
  const whole = parts.call ?? withQueue(parts.span);
  return { key, model, start_ns: whole.start_ns, duration_ns: whole.duration_ns, children: [], ...parts };
}

/**
 * `[{key, model, start_ns, duration_ns, span, call, handled, loop, lanes, children}]`. A call and the span that served it
 * share a row.
 */
export function buildTree(spans) {
  const ids = new Set(spans.map((span) => span.id));
  const byParent = Map.groupBy(spans, (span) => (ids.has(span.parent_id) ? span.parent_id : null));

  function spanRow(span, call) {
    const byCall = Map.groupBy(byParent.get(span.id) ?? [], (child) => child.call_id);
    const calls = span.calls.map((made) => {
      const served = byCall.get(made.id) ?? [];
      byCall.delete(made.id);
      if (served.length === 1 && served[0].model === made.model) return { ...spanRow(served[0], made), caller: span };
      return row(`call-${span.id}-${made.id}`, made.model, {
        call: made,
        caller: span,
        children: served.toSorted(byStart).map((step) => spanRow(step)),
      });
    });
    const shared = (span.shared_calls ?? []).map((made, at) =>
      row(`shared-${span.id}-${at}`, made.model, { call: { ...made, shared: true, elsewhere: true }, caller: span }),
    );
    const others = [...byCall.values()].flat().map((child) => spanRow(child));
    return row(`span-${span.id}`, span.model, {
      span,
      call,
      children: foldLoops(span, [...calls, ...shared, ...others].sort(byStart)),
    });
  }

  const tree = (byParent.get(null) ?? []).toSorted(byStart).map((span) => spanRow(span));
  markHandled(tree, false);
  return tree;
}

/** An error is handled if something above it ended well. */
function markHandled(rows, handled) {
  for (const entry of rows) {
    entry.handled = handled;
    markHandled(entry.children, handled || !(entry.loop || errorOf(entry) || entry.span?.cancelled));
  }
}

/** As many lanes as there were calls under way at once. `rows` are in the order of their starts. */
function inLanes(rows) {
  const lanes = [];
  for (const entry of rows) {
    const free = lanes.find((lane) => endOf(lane.at(-1)) <= entry.start_ns + ROUNDING_NS);
    if (free) free.push(entry);
    else lanes.push([entry]);
  }
  return lanes;
}

function foldLoops(span, rows) {
  return [...Map.groupBy(rows, (child) => child.model)]
    .flatMap(([model, children]) => {
      if (children.length < FOLD_FROM) return children;
      const start = children[0].start_ns;
      const end = children.reduce((last, child) => Math.max(last, endOf(child)), start);
      return {
        key: `loop-${span.id}-${model}`,
        model,
        loop: true,
        lanes: inLanes(children),
        start_ns: start,
        duration_ns: end - start,
        children,
      };
    })
    .sort(byStart);
}

export const everyRow = (rows) => rows.flatMap((entry) => [entry, ...everyRow(entry.children)]);

export const spansUnder = (row) =>
  everyRow(row.children)
    .map((entry) => entry.span)
    .filter(Boolean);

/** Each loop around the row with that key, with the place in it of the call that leads there. */
export const loopsAround = (rows, key) =>
  everyRow(rows)
    .filter((entry) => entry.loop)
    .map((loop) => [loop.key, loop.children.findIndex((child) => everyRow([child]).some((one) => one.key === key))])
    .filter(([, place]) => place >= 0);

/** The rows on screen, each with its depth. `opened` says how many calls of each loop to show. */
export function visibleRows(rows, opened, depth = 0) {
  return rows.flatMap((entry) => {
    const shown = entry.loop ? (opened.get(entry.key) ?? 0) : Infinity;
    const left = entry.children.length - shown;
    const rest = shown > 0 && left > 0 ? [{ key: `more-${entry.key}`, more: entry.key, left, depth: depth + 1 }] : [];
    return [
      { ...entry, depth, open: shown > 0 },
      ...visibleRows(entry.children.slice(0, shown), opened, depth + 1),
      ...rest,
    ];
  });
}
