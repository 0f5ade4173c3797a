// The time axis that the waterfall and the journey share. Its zoom is in the URL, in milliseconds from the start.
import { navigate, parameter } from "../core/address.js";
import { byId, svg } from "../core/dom.js";
import * as format from "../core/format.js";
import { endOf } from "./rows.js";

const [LEFT, RIGHT] = [14, 64];
const TICK_SPACING = 100;
const SHORTEST_NS = 10_000;
const DRAG_PIXELS = 6;
// Far outside the picture, yet small enough that a dashed line to it is cheap to draw.
const OFF_SCREEN = 2000;

export function extent(trace) {
  const timed = trace.spans
    .flatMap((span) => [span, ...span.calls, ...span.copies])
    .filter((item) => item.start_ns != null);
  const start = timed.reduce((first, item) => Math.min(first, item.start_ns), trace.start_ns);
  return { start, length: timed.reduce((last, item) => Math.max(last, endOf(item) - start), SHORTEST_NS) };
}

export function createScale({ start, length }, width) {
  let [from, to] = [Number(parameter("from")) * 1e6, Number(parameter("to")) * 1e6];
  if (!(from >= 0 && to > from && to <= 2 * length)) [from, to] = [0, length];
  const perNs = Math.max(1, width - LEFT - RIGHT) / (to - from);
  const rough = Math.max(1, Math.min(TICK_SPACING, width / 6) / perNs);
  const step = [1, 2, 5, 10]
    .map((factor) => factor * 10 ** Math.floor(Math.log10(rough)))
    .find((size) => size >= rough);
  const ticks = [];
  for (let index = Math.ceil(from / step); index * step <= to; index++) ticks.push(index * step);
  const place = (offset) =>
    Math.round(10 * Math.max(-OFF_SCREEN, Math.min(width + OFF_SCREEN, LEFT + (offset - from) * perNs))) / 10;
  return {
    width,
    from,
    to,
    length,
    step,
    ticks,
    place,
    x: (ns) => place(ns - start),
    offsetAt: (x) => from + (x - LEFT) / perNs,
  };
}

export function drawAxis(scale) {
  const [size, unit] = scale.to >= 5e9 ? [1e9, "s"] : scale.to >= 2e6 ? [1e6, "ms"] : [1e3, "µs"];
  const digits = Math.max(0, Math.ceil(-Math.log10(scale.step / size) - 1e-9));
  const label = (tick) =>
    svg(
      "text",
      { x: scale.place(tick), y: 16, "text-anchor": "middle" },
      tick ? `${(tick / size).toFixed(digits)} ${unit}` : "0",
    );
  return svg(
    "svg",
    {
      width: scale.width,
      height: 24,
      role: "img",
      "aria-label": `${format.duration(scale.from)} to ${format.duration(scale.to)}`,
    },
    scale.ticks.map(label),
  );
}

export const gridLines = (scale, height) =>
  svg("path", { class: "grid", d: scale.ticks.map((tick) => `M${scale.place(tick)} 0v${height}`).join("") });

/** Wires up dragging, the buttons and the keys. `current()` gives the scale on screen. */
export function wireZoom(current) {
  function show(from, to) {
    const { length } = current();
    const span = Math.min(length, Math.max(SHORTEST_NS, to - from));
    const start = Math.max(0, Math.min(length - span, from));
    const ms = (ns) => Number((ns / 1e6).toFixed(4));
    navigate(span >= length ? { from: null, to: null } : { from: ms(start), to: ms(start + span) }, { replace: true });
  }
  const move = (before, after) => () => {
    if (!current()) return;
    const { from, to } = current();
    show(from + (to - from) * before, to + (to - from) * after);
  };
  const [zoomIn, zoomOut] = [move(0.25, -0.25), move(-0.5, 0.5)];
  const fit = () => navigate({ from: null, to: null }, { replace: true });
  byId("zoom-in").addEventListener("click", zoomIn);
  byId("zoom-out").addEventListener("click", zoomOut);
  byId("fit").addEventListener("click", fit);

  const [timeline, axis, brush] = [byId("timeline"), byId("axis"), byId("brush")];
  const keys = {
    "+": zoomIn,
    "=": zoomIn,
    "-": zoomOut,
    0: fit,
    ArrowLeft: move(-0.2, -0.2),
    ArrowRight: move(0.2, 0.2),
  };
  timeline.addEventListener("keydown", (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  });

  let anchor = null;
  const dragged = (event) => [anchor, event.clientX].sort((a, b) => a - b);
  timeline.addEventListener("dragstart", (event) => event.preventDefault());
  timeline.addEventListener("pointerdown", (event) => {
    anchor = event.button === 0 && event.target.closest(".track, #axis") ? event.clientX : null;
  });
  timeline.addEventListener("pointermove", (event) => {
    if (anchor === null || !event.buttons || (brush.hidden && Math.abs(event.clientX - anchor) < DRAG_PIXELS)) return;
    timeline.setPointerCapture(event.pointerId);
    const [left, right] = dragged(event);
    brush.hidden = false;
    brush.style.left = `${left - timeline.getBoundingClientRect().left}px`;
    brush.style.width = `${right - left}px`;
  });
  for (const type of ["pointerup", "pointercancel"]) {
    timeline.addEventListener(type, (event) => {
      if (!brush.hidden && type === "pointerup")
        show(...dragged(event).map((x) => current().offsetAt(x - axis.getBoundingClientRect().left)));
      [anchor, brush.hidden] = [null, true];
    });
  }
}
