// What is notable about a request, from its row in the list or from the whole trace.
import * as format from "../core/format.js";
import { badge, tripBadge } from "./widgets.js";

export function traceBadges(trace) {
  const trips = trace.round_trips.length ?? trace.round_trips;
  return [
    trips > 0 && tripBadge(trips === 1 ? "round trip" : format.plural(trips, "round trip")),
    trace.error && badge("critical", "error"),
    trace.incomplete && badge("warning", "incomplete"),
    trace.partial && badge("", "partial"),
  ];
}
