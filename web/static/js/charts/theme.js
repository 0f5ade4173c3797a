// The page's colours and font, for a chart that is drawn on a canvas.
import { html } from "../core/dom.js";

// A canvas cannot read CSS variables, so an element resolves them.
export function themeColour(variable) {
  const probe = document.body.appendChild(html("i", { style: { color: `var(${variable})` } }));
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

export const plainAxis = () => ({
  stroke: themeColour("--muted"),
  font: `11px ${getComputedStyle(document.body).fontFamily}`,
  grid: { show: false },
  ticks: { show: false },
});
