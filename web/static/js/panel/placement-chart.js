// The share of tensors on the GPU and on the CPU over time, as stacked bars.

import { plainAxis, themeColour } from "../charts/theme.js";
import { html } from "../core/dom.js";
import * as format from "../core/format.js";

const HEIGHT = 112;
// One tensor in a thousand would be a tenth of a pixel, so a rare side is drawn this tall and marked.
const LEAST_SHARE = 0.08;
const MARK_AT = 1.12;

const isRare = (cpu, gpu) => cpu > 0 && gpu > 0 && Math.min(cpu, gpu) / (cpu + gpu) < LEAST_SHARE;

export const hasRareInterval = ({ cpu, gpu }) => cpu.some((seen, index) => isRare(seen, gpu[index]));

/** uPlot's columns: time, the whole bar, the CPU's part in front of it, and the marks. */
function chartColumns({ t, cpu, gpu }) {
  const cpuShare = (seen, index) => {
    const share = seen / (seen + gpu[index]);
    return isRare(seen, gpu[index]) ? Math.min(1 - LEAST_SHARE, Math.max(LEAST_SHARE, share)) : share;
  };
  return [
    t,
    gpu.map((seen) => (seen > 0 ? 1 : null)),
    cpu.map((seen, index) => (seen > 0 ? cpuShare(seen, index) : null)),
    cpu.map((seen, index) => (isRare(seen, gpu[index]) ? MARK_AT : null)),
  ];
}

const interval = (times) =>
  times.length > 1 ? Math.min(...times.slice(1).map((time, index) => time - times[index])) : 10;

export function createPlacementChart() {
  let uPlot = null;
  let plot = null;
  let shown = null;

  function readOut({ cursor: { idx } }) {
    const { host, placement, describe } = shown;
    host.querySelector(".readout").textContent =
      idx == null
        ? ""
        : `${format.clock(placement.t[idx] * 1e9)}: ${describe(placement.gpu[idx])} on the GPU, ${describe(placement.cpu[idx])} on the CPU`;
  }

  function build() {
    const bars = (variable) => ({
      fill: themeColour(variable),
      width: 0,
      paths: uPlot.paths.bars({ size: [0.9, Infinity, 2] }),
      points: { show: false },
    });
    const axis = { ...plainAxis(), gap: 3 };
    const mark = themeColour("--trip");
    const padded = (chart, first, last) => {
      const half = interval(chart.data[0]) / 2;
      return [(chart.data[0][0] ?? first) - half, (chart.data[0].at(-1) ?? last) + half];
    };
    const options = {
      width: shown.host.clientWidth,
      height: HEIGHT,
      padding: [2, 18, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: false, y: false } },
      scales: { x: { range: padded }, y: { range: [0, MARK_AT + 0.08] } },
      axes: [
        { ...axis, size: 20, space: 72, values: (_, times) => times.map((time) => format.clock(time * 1e9)) },
        { ...axis, size: 36, splits: [0, 0.5, 1], values: (_, shares) => shares.map(format.percent) },
      ],
      series: [
        {},
        bars("--gpu-line"),
        bars("--cpu-bar"),
        { stroke: mark, paths: () => null, points: { show: true, size: 7, fill: mark } },
      ],
      hooks: { setCursor: [readOut] },
    };
    shown.host.replaceChildren();
    plot = new uPlot(options, chartColumns(shown.placement), shown.host);
    shown.host.append(html("p", { class: "readout muted" }));
  }

  /** Draws into `host`, or lets go of the chart when there is none. */
  async function draw(host, placement, describe) {
    const reusable = plot && host === shown.host && host.clientWidth === plot.width;
    const changed = placement !== shown?.placement;
    shown = { host, placement, describe };
    if (reusable) {
      if (changed) plot.setData(chartColumns(placement));
      return;
    }
    plot?.destroy();
    plot = null;
    if (!host) return;
    // Loaded on first use, as it is larger than the rest of the page.
    uPlot ??= (await import("../../vendor/uplot/uPlot.esm.js")).default;
    if (shown.host && !plot) build();
  }

  addEventListener("themechange", () => {
    if (!plot) return;
    plot.destroy();
    build();
  });
  return draw;
}
