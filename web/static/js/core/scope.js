// Which source and which stretch of time the page shows.
import { scopeParameters } from "./address.js";

const LIVE_WINDOW = "300";

/** Follows the API's default: all live servers, or the first recording when there is none. */
export function resolveScope(sources) {
  const asked = scopeParameters();
  const live = sources.filter((source) => source.kind === "live");
  const recordings = sources.filter((source) => source.kind === "recording");
  const name = asked.source ?? (live.length ? null : (recordings[0]?.name ?? null));
  const recording = recordings.find((source) => source.name === name) ?? null;
  const window = asked.window ?? (recording ? "all" : LIVE_WINDOW);
  return {
    sources,
    live,
    recordings,
    name,
    recording,
    window,
    shown: name === null ? live : sources.filter((source) => source.name === name),
    query: { source: name, window: window === "all" ? null : window },
  };
}
