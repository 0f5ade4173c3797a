// The top bar's choice of server, time and version.
import { navigate } from "../core/address.js";
import { apiUrl, read } from "../core/api.js";
import { byId } from "../core/dom.js";
import * as format from "../core/format.js";
import { fillSelect } from "./widgets.js";
import { sourceLabel } from "./wording.js";

const WINDOWS = ["60", "300", "900", "3600", "21600", "86400", "604800", "2592000", "all"];
const RANGE = "range";
const windowLabel = (window) =>
  window === "all" ? "Everything" : `Last ${Number(window) > 0 ? format.seconds(Number(window)) : window}`;
const rangeInputs = () => [byId("range-from"), byId("range-to")];

let shown = null;
let stored = { source: undefined, versions: [] };

// A place in a list belongs to the list that it came from.
const choose = (values) => navigate({ ...values, cursor: null });

/** As a datetime-local field has it: in the browser's zone. */
function localTime(seconds) {
  if (seconds === null) return "";
  const offset = new Date(seconds * 1000).getTimezoneOffset() * 60;
  return new Date((seconds - offset) * 1000).toISOString().slice(0, 19);
}

/** The range starts as the time that is in view. */
function startRange({ window, now, recording, shown: sources }) {
  const to = (recording?.last_seen ?? now) + 1;
  const first = Math.min(to - 1, ...sources.map((source) => source.first_seen ?? to));
  choose({ window: null, from: Number(window) > 0 ? Math.max(1, to - Number(window)) : first, to });
}

function changeRange() {
  const [start, end] = rangeInputs();
  const [from, to] = [start, end].map((input) => (input.value ? new Date(input.value) / 1000 : null));
  end.setCustomValidity(from !== null && to !== null && from >= to ? "The end must be after the start." : "");
  if (start.validity.valid && end.validity.valid) choose({ window: null, from, to });
}

/** Finding the versions that no longer run takes a read of the history, so it waits until they may be wanted. */
async function readVersions() {
  const source = shown?.scope.name;
  if (!shown || stored.source === source) return;
  stored = { source, versions: [] };
  const answer = await read(apiUrl("timeline", { source, by: "version" })).catch(() => null);
  if (stored.source !== source) return;
  stored = answer ? { source, versions: answer.series.map((series) => series.version) } : { versions: [] };
  drawVersions(shown);
}

export function wireScopeBar() {
  // A selection or a time made for one source rarely suits another.
  const reset = {
    window: null,
    from: null,
    to: null,
    version: null,
    model: null,
    target: null,
    tensor: null,
    finding: null,
    pipeline: null,
    open: null,
  };
  byId("source").addEventListener("change", ({ target }) => choose({ ...reset, source: target.value }));
  byId("window").addEventListener("change", ({ target }) =>
    target.value === RANGE ? startRange(shown.scope) : choose({ window: target.value }),
  );
  byId("range").addEventListener("change", changeRange);
  byId("version").addEventListener("change", ({ target }) => choose({ version: target.value }));
  for (const type of ["pointerenter", "focus"]) byId("version").addEventListener(type, readVersions);
}

function drawSources({ sources, live, fallback, name }) {
  // A lone live server needs no entry beside the default one.
  const alone = !fallback && live.length === 1 && !live[0].gone ? live[0].name : null;
  const there = sources.filter((source) => !source.gone && source.name !== alone);
  const gone = sources.filter((source) => source.gone).sort((a, b) => b.last_seen - a.last_seen);
  const named = [
    ...there.map((source) => [source.name, sourceLabel(source)]),
    ...gone.map((source) => [source.name, `${source.name} (gone)`]),
  ];
  const options = fallback ? named : [["", alone ?? "All servers"], ...named];
  fillSelect(byId("source"), options, name === alone ? "" : (name ?? ""));
}

function drawTime({ window, from, to }) {
  const options = [...WINDOWS.map((one) => [one, windowLabel(one)]), [RANGE, "Date range"]];
  fillSelect(byId("window"), options, window ?? RANGE, windowLabel);
  byId("range").hidden = window !== null;
  // Only when the address changes: a refresh must not undo a date that is half typed.
  if (byId("range").dataset.shown === `${from} ${to}`) return;
  byId("range").dataset.shown = `${from} ${to}`;
  for (const [index, input] of rangeInputs().entries()) {
    const seconds = [from, to][index];
    if (new Date(input.value) / 1000 !== seconds) input.value = localTime(seconds);
    input.setCustomValidity("");
  }
}

function drawVersions({ scope, status }) {
  const running = status?.instances.map((instance) => instance.version) ?? [];
  const versions = [...new Set([...running, ...(stored.source === scope.name ? stored.versions : [])])].filter(Boolean);
  const label = (version) => `Version ${version}`;
  const options = versions.sort((a, b) => b - a).map((version) => [version, label(version)]);
  fillSelect(byId("version"), [["", "All versions"], ...options], scope.version ?? "", label);
}

export function drawScopeBar(scope, status) {
  shown = { scope, status };
  drawSources(scope);
  drawTime(scope);
  drawVersions(shown);
}
