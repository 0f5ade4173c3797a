// Which source and which stretch of time the page shows.
import { scopeParameters } from "./address.js";
import { apiUrl, read } from "./api.js";

const LIVE_WINDOW = "300";

/** All sources, and the recording that the API reads when none is named, if it reads one. */
export async function readSources() {
  const { sources } = await read(apiUrl("sources"));
  // A watched Triton that never answered gives way to a recording. Only the service can tell, and a wrong guess would
  // show a recording as live.
  const mixed = new Set(sources.map((source) => source.kind)).size > 1;
  const byDefault = mixed ? (await read(apiUrl("graph", { window: 1 }))).sources : sources;
  return { sources, fallback: byDefault.find((source) => source.kind === "recording") ?? null };
}

export function resolveScope({ sources, fallback }) {
  const asked = scopeParameters();
  const live = sources.filter((source) => source.kind === "live");
  const recordings = sources.filter((source) => source.kind === "recording");
  const name = asked.source ?? fallback?.name ?? null;
  const recording = recordings.find((source) => source.name === name) ?? null;
  const window = asked.window ?? (recording ? "all" : LIVE_WINDOW);
  return {
    sources,
    live,
    recordings,
    fallback,
    name,
    recording,
    window,
    shown: name === null ? live : sources.filter((source) => source.name === name),
    query: { source: name, window: window === "all" ? null : window },
  };
}
