// A list that moves cannot be clicked, so it stands still while the pointer or the focus is on one of its rows.

/** Returns a function of (key, rows) that gives the rows to draw. Rows for another key are never held back. */
export function holdWhileInUse(container, redraw) {
  let shown = { key: null, rows: [] };
  const inUse = () => container.querySelector("[data-holds]:hover, [data-holds] :focus-visible") !== null;
  container.addEventListener("pointerleave", redraw);
  container.addEventListener("focusout", () => setTimeout(redraw));
  return (key, rows) => {
    const held = key === shown.key && inUse();
    if (!held) shown = { key, rows };
    return { rows: shown.rows, held };
  };
}
