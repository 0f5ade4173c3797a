// How a copy reads, wherever it is shown.
import * as format from "../core/format.js";
import { badge } from "../views/widgets.js";
import * as wording from "../views/wording.js";

export const copyTime = (copy) =>
  copy.estimated ? format.approximately(format.duration(copy.duration_ns)) : format.duration(copy.duration_ns);

export const evidenceBadge = (evidence, text = evidence) => badge(evidence === "measured" ? "ok" : "inferred", text);

export const memoryKind = (copy) => (copy.pinned == null ? format.UNKNOWN : copy.pinned ? "pinned" : "pageable");

export const speed = (copy) => (copy.gb_per_s == null ? format.UNKNOWN : `${format.number(copy.gb_per_s)} GB/s`);

export const copyTip = (copy) =>
  format.lines(
    format.dotted(wording.direction(copy.direction), copy.tensor),
    format.dotted(format.bytes(copy.bytes), copy.duration_ns == null ? "time unknown" : copyTime(copy), copy.evidence),
    copy.line ?? (copy.by && `Made by ${wording.copier(copy.by)}`),
  );

export const selectCopy = (copy) => ({ copy: copy.id, row: null });

/** The `limit` copies that matter most: legs of round trips, then those to or from the host, then the largest. */
export function leadingCopies(copies, limit) {
  const rank = (copy) => (copy.round_trip ? 2 : copy.direction === "d2d" ? 0 : 1);
  return copies.toSorted((a, b) => rank(b) - rank(a) || (b.bytes ?? 0) - (a.bytes ?? 0)).slice(0, limit);
}
