// Lines over time, with marks. All charts of a page share their cursor, and dragging across one chooses a range.
import uPlot from "../../vendor/uplot/uPlot.esm.js";
import { html } from "../core/dom.js";
import * as format from "../core/format.js";
import { patch } from "../core/patch.js";
import { plainAxis, themeColour } from "./theme.js";

const HEIGHT = 132;
const LEAST_DRAG_PX = 6;
const DAY_S = 86_400;
const BINARY_STEPS = Array.from({ length: 50 }, (_, power) => 2 ** power);
const TIME_STEPS_S = [
  1,
  2,
  5,
  10,
  15,
  30,
  60,
  120,
  300,
  600,
  900,
  1800,
  3600,
  7200,
  10_800,
  21_600,
  43_200,
  ...[1, 2, 5, 10, 30, 90, 365].map((days) => days * DAY_S),
];
const dayOfMonth = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const minute = new Intl.DateTimeFormat(undefined, { timeStyle: "short", hourCycle: "h23" });

// New data would move the axis under the pointer.
let dragging = false;
addEventListener("mouseup", () => (dragging = false));

function tickLabel(at, step) {
  if (step < 60) return format.clock(at * 1e9);
  const time = minute.format(at * 1000);
  return step >= DAY_S || time === "00:00" ? dayOfMonth.format(at * 1000) : time;
}

/** A value between two gaps has no line, and needs a dot. */
const lonePoints = (plot, index) =>
  plot.data[index].flatMap((value, step, all) =>
    value != null && all[step - 1] == null && all[step + 1] == null ? [step] : [],
  );

function lineOptions({ colour, dashed, filled }) {
  const stroke = themeColour(colour);
  return {
    stroke,
    width: 1.5,
    dash: dashed ? [5, 3] : undefined,
    fill: filled ? stroke.replace("rgb(", "rgba(").replace(")", ", 0.12)") : undefined,
    points: { show: false, filter: lonePoints, size: 5, fill: stroke },
  };
}

/** Returns a function that draws (timeline, measure, marks) into `section`. `onRange(from, to)` gets Unix seconds. */
export function createTimeChart(section, onRange) {
  const host = section.querySelector(".plot");
  const markLayer = html("div", { class: "marks" });
  let plot = null;
  let shown = null;
  let builtFor = null;

  function drawLegend() {
    const { timeline, measure } = shown;
    const step = host.hidden ? null : (plot?.cursor.idx ?? null);
    const at = step === null ? undefined : timeline.t[step];
    const reading = (line) =>
      line.values[step] == null ? "–" : (measure.showValue ?? measure.show)(line.values[step]);
    patch(
      section.querySelector(".overall"),
      at === undefined ? measure.overall : format.time(Math.max(at, timeline.since)),
    );
    patch(
      section.querySelector(".legend"),
      measure.lines.map((line) =>
        html(
          "li",
          {},
          line.name &&
            html("i", { class: ["line-key", line.dashed && "dashed"], style: { color: `var(${line.colour})` } }),
          line.name,
          at !== undefined && html("strong", {}, reading(line)),
        ),
      ),
    );
  }

  function select({ select: { left, width } }) {
    if (!width) return;
    const [from, to] = [left, left + width].map((x) => plot.posToVal(x, "x"));
    plot.setSelect({ width: 0, height: 0 }, false);
    // The charts that only follow the cursor get the selection too.
    if (width >= LEAST_DRAG_PX && dragging === section) onRange(Math.floor(from), Math.ceil(to));
  }

  function build(data) {
    const axis = plainAxis();
    const top = (_plot, _least, most) => [0, most * 1.1 || shown.measure.least];
    plot?.destroy();
    plot = new uPlot(
      {
        width: host.clientWidth,
        height: HEIGHT,
        padding: [14, 32, 0, 0],
        legend: { show: false },
        cursor: { y: false, sync: { key: "timeline" }, drag: { x: true, y: false, setScale: false } },
        scales: { x: { range: () => [shown.timeline.since, shown.timeline.until] }, y: { range: top } },
        axes: [
          {
            ...axis,
            size: 26,
            gap: 8,
            space: 76,
            incrs: TIME_STEPS_S,
            values: (_plot, times, _axis, _space, step) => times.map((at) => tickLabel(at, step)),
          },
          {
            ...axis,
            grid: { stroke: themeColour("--line"), width: 1 },
            gap: 4,
            size: 64,
            space: 26,
            ...(shown.measure.binary && { incrs: BINARY_STEPS }),
            values: (_plot, values) => values.map((value) => (value ? shown.measure.show(value) : "0")),
          },
        ],
        series: [{}, ...shown.measure.lines.map(lineOptions)],
        hooks: { setCursor: [drawLegend], setSelect: [select] },
      },
      data,
      host,
    );
    plot.over.append(markLayer);
    plot.over.addEventListener("mousedown", ({ button }) => (dragging = button === 0 && section));
  }

  function render() {
    if (!shown) return;
    host.hidden = !shown.measure.lines.length;
    if (!host.clientWidth) return drawLegend();
    const { timeline, measure, marks } = shown;
    const { since, until, step, t } = timeline;
    // A value stands in the middle of its step, of which the first and the last can be cut short.
    const middles = t.map((start) => (Math.max(start, since) + Math.min(start + step, until)) / 2);
    const data = [middles, ...measure.lines.map((line) => line.values)];
    const layout = JSON.stringify([host.clientWidth, measure.lines.map((line) => line.colour)]);
    if (layout === builtFor) plot.setData(data);
    else build(data);
    builtFor = layout;
    drawLegend();
    patch(
      markLayer,
      marks.map(({ at, flag }) =>
        html(
          "div",
          { class: "mark", "data-key": at, style: { left: `${(100 * (at - since)) / (until - since)}%` } },
          flag(),
        ),
      ),
    );
  }

  new ResizeObserver(() => host.clientWidth !== plot?.width && requestAnimationFrame(render)).observe(host);
  addEventListener("themechange", () => {
    builtFor = null;
    render();
  });
  return (timeline, measure, marks) => {
    if (dragging) return;
    shown = { timeline, measure, marks };
    render();
  };
}
