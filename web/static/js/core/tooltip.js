// Shows an element's data-tip while it has the pointer or the keyboard's focus. Its first line is the title.
import { html } from "./dom.js";

const MARGIN = 8;
const tip = html("div", { class: "tooltip", "aria-hidden": "true", hidden: true });
document.body.append(tip);

function show(target, x) {
  tip.hidden = !target;
  if (!target) return;
  tip.replaceChildren(...target.dataset.tip.split("\n").map((line) => html("div", {}, line)));
  const anchor = target.getBoundingClientRect();
  const { width, height } = tip.getBoundingClientRect();
  const left = Math.min((x ?? anchor.left + anchor.width / 2) - width / 2, innerWidth - width - 2 * MARGIN);
  const fitsBelow = anchor.bottom + height + 2 * MARGIN < innerHeight;
  tip.style.left = `${Math.max(MARGIN, left)}px`;
  tip.style.top = `${Math.max(MARGIN, fitsBelow ? anchor.bottom + MARGIN : anchor.top - height - MARGIN)}px`;
}

document.addEventListener("pointerover", (event) =>
  show(event.buttons ? null : event.target.closest("[data-tip]"), event.clientX),
);
document.addEventListener("focusin", (event) => show(event.target.closest("[data-tip]:focus-visible")));
document.addEventListener("keydown", (event) => event.key === "Escape" && show(null));
for (const type of ["pointerdown", "wheel", "focusout"])
  document.addEventListener(type, () => show(null), { passive: true });
