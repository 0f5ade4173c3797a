// The two sides of a comparison: what the address asks for, and the form that changes it.
import { navigate, parameter } from "../core/address.js";
import { byId } from "../core/dom.js";
import * as format from "../core/format.js";
import { secondsOf } from "../core/scope.js";
import { fillSelect } from "./widgets.js";
import { sourceLabel } from "./wording.js";

export const SIDES = ["before", "after"];
const LENGTHS = ["10", "60", "300", "900", "1800", "3600", "86400", "all"];
const AGOS = ["0", "10", "60", "300", "900", "1800", "3600", "86400"];
const RANGE = "range";
const NO_RANGES = { from: null, to: null, before_from: null, before_to: null, after_from: null, after_to: null };
const span = (text) => (Number(text) > 0 ? format.seconds(Number(text)) : text);
const lengthLabel = (length) => ({ all: "Everything", [RANGE]: "The ranges below" })[length] ?? span(length);
const agoLabel = (ago) => (ago === "0" ? "Latest" : `${span(ago)} earlier`);
const form = byId("sides");

/** Each side's own range, or else the top bar's range against as long a time before it. */
function askedRanges({ from, to, now }) {
  const own = SIDES.map((side) => ({ from: parameter(`${side}_from`), to: parameter(`${side}_to`) }));
  if (own.some((range) => range.from || range.to)) return own;
  if (from === null || parameter("length")) return null;
  return [
    { from: Math.max(0, 2 * from - (to ?? now + 1)), to: from },
    { from, to },
  ];
}

/** In Unix seconds, so that a link from the comparison leads to the same traffic whenever it is followed. */
function rangeOf(source, length, ago, now) {
  const ended = source?.kind === "recording" || source?.gone;
  const end = (ended ? source.last_seen : now) + 1 - Number(ago);
  // The latest stays open, as only then do requests count that are still running.
  return { from: length === "all" ? null : Math.max(0, end - Number(length)), to: ago === "0" ? null : end };
}

/**
 * Unless the URL says otherwise: two recordings against each other, or else the last minute against the one before.
 * Each side has its `source` (null for all servers), `from`, `to` and `version`.
 */
export function sides(scope) {
  const { sources, live, recordings, fallback, name, now } = scope;
  const pair =
    fallback && recordings.length > 1 && !parameter("source") ? recordings.map((source) => source.name) : [name, name];
  const only = name === null && live.length === 1 ? live[0].name : null;
  const names = SIDES.map((side, index) => parameter(side) ?? pair[index] ?? only);
  const same = names[0] === names[1];
  const recorded = recordings.some((source) => source.name === names[0]);
  const ranges = askedRanges(scope);
  const length = ranges ? RANGE : (parameter("length") ?? (!same ? "all" : recorded ? "10" : "60"));
  const agos = [parameter("before_ago") ?? (same && length !== "all" ? length : "0"), parameter("after_ago") ?? "0"];
  const [before, after] = SIDES.map((side, index) => ({
    source: names[index],
    version: parameter(`${side}_version`) ?? scope.version,
    ...(ranges?.[index] ??
      rangeOf(
        sources.find((source) => source.name === names[index]),
        length,
        agos[index],
        now,
      )),
  }));
  return { before, after, length, agos };
}

/** What a side covers, in words. */
export function describeSide({ from, to, version }) {
  const [start, end] = [from, to].map((at) => secondsOf(at === null ? null : String(at)));
  const time = `${start === null ? "the start" : format.time(start)} to ${end === null ? "the latest" : format.time(end)}`;
  return version ? `${time}, version ${version}` : time;
}

export function drawSides(chosen, { sources, live, name }) {
  const named = sources.map((source) => [source.name, source.gone ? `${source.name} (gone)` : sourceLabel(source)]);
  const options = name === null && live.length > 1 ? [["", "All servers"], ...named] : named;
  for (const [index, side] of SIDES.entries()) {
    fillSelect(form.elements[side], options, chosen[side].source ?? "");
    const ending = form.elements[`${side}_ago`];
    ending.parentElement.hidden = chosen.length === RANGE;
    fillSelect(
      ending,
      AGOS.map((ago) => [ago, agoLabel(ago)]),
      chosen.agos[index],
      agoLabel,
    );
  }
  // form.elements.length would be the number of fields.
  fillSelect(
    form.elements.namedItem("length"),
    LENGTHS.map((length) => [length, lengthLabel(length)]),
    chosen.length,
    lengthLabel,
  );
}

form.addEventListener("change", ({ target }) =>
  navigate({ ...(target.name === "length" && NO_RANGES), [target.name]: target.value }),
);
