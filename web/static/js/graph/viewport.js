// Pan, zoom and fit, by pointer and by keyboard.

const PADDING = 12;
const MAX_FIT = 1.15;
const [MIN_SCALE, MAX_SCALE] = [0.03, 2.5];
// Below this, small text is noise, and the cards show only their names.
const READABLE_SCALE = 0.55;
const COMFORTABLE_SCALE = 0.9;
const STEP = 1.3;
const NEAR = 150;
const PAN_KEYS = { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60] };

/** `onMove` is called in the frame after the view has changed. */
export function createViewport(frame, canvas, onMove) {
  let announcing = 0;
  let view = { x: 0, y: 0, scale: 1 };
  let content = null;
  let size = { width: 0, height: 0 };
  // What to do again when the frame or the graph changes. Once the user has moved the view, only the user moves it.
  let follow = open;

  function show(next, again = null) {
    [view, follow] = [next, again];
    size = { width: frame.clientWidth, height: frame.clientHeight };
    canvas.style.transform = `translate(${Math.round(view.x)}px, ${Math.round(view.y)}px) scale(${view.scale})`;
    canvas.classList.toggle("far", view.scale < READABLE_SCALE);
    cancelAnimationFrame(announcing);
    announcing = requestAnimationFrame(onMove);
  }

  function around(box) {
    const [width, height] = [frame.clientWidth, frame.clientHeight];
    const room = Math.min((width - 2 * PADDING) / box.width, (height - 2 * PADDING) / box.height);
    const scale = Math.max(MIN_SCALE, Math.min(MAX_FIT, room));
    return { scale, x: width / 2 - (box.x + box.width / 2) * scale, y: height / 2 - (box.y + box.height / 2) * scale };
  }

  const centre = (box, again) => show(around(box), again);

  /** All of the graph if that can be read, or else as much as can be, around the card that matters most. */
  function open() {
    if (!content) return;
    if (around(content).scale >= READABLE_SCALE) return centre(content, open);
    const { focus } = content;
    const scale = Math.min(1, Math.max(COMFORTABLE_SCALE, (frame.clientWidth - 2 * PADDING) / content.width));
    const offset = (room, size, middle) =>
      size * scale <= room
        ? (room - size * scale) / 2
        : Math.min(PADDING, Math.max(room - PADDING - size * scale, room / 2 - middle * scale));
    const x = offset(frame.clientWidth, content.width, focus.x + focus.width / 2);
    show({ scale, x, y: offset(frame.clientHeight, content.height, focus.y + focus.height / 2) }, open);
  }

  const fit = () => content && centre(content, fit);
  const pan = (dx, dy) => show({ ...view, x: view.x + dx, y: view.y + dy });

  function zoom(factor, x = frame.clientWidth / 2, y = frame.clientHeight / 2) {
    const scale = Math.max(MIN_SCALE, Math.min(MAX_SCALE, view.scale * factor));
    const change = scale / view.scale;
    show({ scale, x: x - (x - view.x) * change, y: y - (y - view.y) * change });
  }

  frame.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      const { left, top } = frame.getBoundingClientRect();
      const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
      zoom(Math.exp(-pixels * (event.ctrlKey ? 0.01 : 0.002)), event.clientX - left, event.clientY - top);
    },
    { passive: false },
  );

  let grip = null;
  frame.addEventListener("pointerdown", (event) => (grip = event.button === 0 ? event : null));
  frame.addEventListener("pointermove", (event) => {
    if (!grip || !event.buttons) return;
    const [dx, dy] = [event.clientX - grip.clientX, event.clientY - grip.clientY];
    // Capturing takes the click from the card underneath, so a tremor must not count as a drag.
    if (!frame.hasPointerCapture(event.pointerId) && Math.hypot(dx, dy) < 4) return;
    frame.setPointerCapture(event.pointerId);
    pan(dx, dy);
    grip = event;
  });
  addEventListener("pointerup", () => (grip = null));
  frame.addEventListener("dragstart", (event) => event.preventDefault());

  frame.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (PAN_KEYS[event.key]) pan(...PAN_KEYS[event.key]);
    else if (event.key === "+" || event.key === "=") zoom(STEP);
    else if (event.key === "-") zoom(1 / STEP);
    else if (event.key === "0") fit();
    else return;
    event.preventDefault();
  });

  /** Moves only if the box cannot be read where it is. Of one that is too wide for the frame, the start is shown. */
  function reveal(box, again) {
    const [left, top] = [view.x + box.x * view.scale, view.y + box.y * view.scale];
    const [right, bottom] = [left + box.width * view.scale, top + box.height * view.scale];
    const inside = left >= 0 && top >= 0 && right <= frame.clientWidth && bottom <= frame.clientHeight;
    if (inside && view.scale >= READABLE_SCALE) return show(view, again ?? follow);
    centre({ ...box, width: Math.min(box.width, (frame.clientWidth - 2 * PADDING) / COMFORTABLE_SCALE) }, again);
  }

  frame.addEventListener("focusin", ({ target }) => {
    if (target === frame || !target.matches(":focus-visible")) return;
    reveal({ x: target.offsetLeft, y: target.offsetTop, width: target.offsetWidth, height: target.offsetHeight });
  });

  new ResizeObserver(() => (follow ? follow() : show(view))).observe(frame);

  return {
    fit,
    zoomIn: () => zoom(STEP),
    zoomOut: () => zoom(1 / STEP),
    reveal,
    /** A test of whether a box of the graph is in the frame or near it. */
    nearby() {
      const [left, top] = [(-NEAR - view.x) / view.scale, (-NEAR - view.y) / view.scale];
      const [right, bottom] = [(size.width + NEAR - view.x) / view.scale, (size.height + NEAR - view.y) / view.scale];
      return (box) => box.x < right && box.x + box.width > left && box.y < bottom && box.y + box.height > top;
    },
    setContent({ width, height }, focus, anew) {
      content = { x: 0, y: 0, width, height, focus };
      if (anew) open();
      else follow?.();
    },
  };
}
