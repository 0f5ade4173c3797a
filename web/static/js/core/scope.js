// Which source and which stretch of time the page shows.
import { scopeParameters } from "./address.js";
import { apiUrl, read, serviceTime } from "./api.js";

const LIVE_WINDOW = "300";
const LATEST_S = 1e10;

/** All sources, and the recording that the API reads when none is named, if it reads one. */
export async function readSources() {
  const { sources } = await read(apiUrl("sources"));
  // A watched Triton that never answered gives way to a recording. Only the service can tell, and a wrong guess would
  // show a recording as live.
  const mixed = new Set(sources.map((source) => source.kind)).size > 1;
  const byDefault = mixed ? (await read(apiUrl("graph", { window: 1 }))).sources : sources;
  return { sources, now: serviceTime(), fallback: byDefault.find((source) => source.kind === "recording") ?? null };
}

/** Unix seconds, from an address's time. As in the API, an ISO time without a zone is in UTC. */
export function secondsOf(text) {
  if (!text) return null;
  const iso = text.slice(0, 11) + text.slice(11).replace(" ", "+");
  const zoned = iso.length <= 10 || /(Z|[+-]\d\d:?\d\d)$/i.test(iso) ? iso : `${iso}Z`;
  const seconds = Number.isNaN(Number(text)) ? Date.parse(zoned) / 1000 : Number(text);
  return seconds >= 0 && seconds <= LATEST_S ? seconds : null;
}

/** With a date range, `window` is null. `past` says that the range has ended. */
export function resolveScope({ sources, now, fallback }) {
  const asked = scopeParameters();
  const live = sources.filter((source) => source.kind === "live");
  const recordings = sources.filter((source) => source.kind === "recording");
  const name = asked.source ?? fallback?.name ?? null;
  const recording = recordings.find((source) => source.name === name) ?? null;
  const shown = name === null ? live : sources.filter((source) => source.name === name);
  const { from, to, version } = asked;
  // The last minutes of a server that is gone would be empty.
  const ended = recording || (name !== null && shown[0]?.gone);
  const window = from || to ? null : (asked.window ?? (ended ? "all" : LIVE_WINDOW));
  return {
    sources,
    live,
    recordings,
    fallback,
    name,
    recording,
    window,
    version,
    now,
    from: secondsOf(from),
    to: secondsOf(to),
    past: (secondsOf(to) ?? Infinity) <= now + 1,
    shown,
    query: { source: name, window: window === "all" ? null : window, from, to, version },
  };
}
