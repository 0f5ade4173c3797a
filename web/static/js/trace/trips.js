// A request's round trips in words: a notice for each kind, and cards with the lines that the data passes.
import { pageUrl } from "../core/address.js";
import { html } from "../core/dom.js";
import * as format from "../core/format.js";
import { certaintyBadge, certaintyLine, pathList } from "../views/way.js";
import { card, moreLink, muted, notice, prose, viewLink } from "../views/widgets.js";
import * as wording from "../views/wording.js";
import { causeOf } from "./cause.js";
import { evidenceBadge, selectCopy } from "./copy-text.js";

const NOTICES = 3;

/** The trips of a loop are one kind. A trace from an older store has no list of possible ones. */
const kinds = (trips = []) => [
  ...Map.groupBy(trips, (trip) =>
    JSON.stringify([trip.cause, trip.model, trip.tensor, trip.line, trip.certainty, trip.way]),
  ).values(),
];

const title = (trip) => format.dotted(wording.cause(trip.cause), trip.model);

const sentence = (trip) =>
  trip.way ? prose(trip.way) : `${trip.tensor ?? "A tensor"} left the GPU and ${wording.returned(trip.returned)}.`;

function cause(trip, trace) {
  const found = causeOf(trip, trace);
  return found && html("span", { class: "cause" }, " ", found.words);
}

function amount(trips) {
  const size = trips[0].bytes == null ? "size unknown" : format.bytes(trips[0].bytes);
  return trips.length > 1 ? `${size}, ${format.count(trips.length)} times` : size;
}

function findingLink(trip, text) {
  const rule = trip.certainty === "possible" ? wording.POSSIBLE_RULE : null;
  const href = pageUrl("findings", { model: trip.model, cause: trip.cause, line: trip.line, rule });
  return moreLink(href, text);
}

function tripNotice(trips, trace) {
  const [trip] = trips;
  const text = [
    html("strong", {}, `${title(trip)} · ${amount(trips)}. `),
    sentence(trip),
    cause(trip, trace),
    trip.saving_ns > 0 && ` The fix saves ${wording.saving(trip)}${trips.length > 1 ? " each time" : ""}.`,
    " ",
    certaintyBadge(trip),
    " ",
    trip.evidence !== "measured" && evidenceBadge(trip.evidence, `copies ${trip.evidence}`),
  ];
  return notice("trip", text, findingLink(trip, "See the fix"));
}

export function tripNotices(trace) {
  const certain = kinds(trace.round_trips);
  const possible = trace.possible_round_trips?.length;
  return [
    certain.slice(0, NOTICES).map((trips) => tripNotice(trips, trace)),
    certain.length > NOTICES &&
      notice(
        "trip",
        `${format.plural(certain.length - NOTICES, "more kind")} of round trip, listed under the journey.`,
      ),
    possible > 0 &&
      notice(
        "question",
        `${format.plural(possible, "possible round trip")} could be neither shown nor ruled out.`,
        moreLink("#possible-trips", "See the lines"),
      ),
  ];
}

const legLink = (id, text) => id != null && viewLink(selectCopy({ id }), {}, text);

function entry(trips, trace) {
  const [trip] = trips;
  const possible = trip.certainty === "possible";
  return html(
    "article",
    { class: "way" },
    html(
      "div",
      { class: "row" },
      html("strong", {}, possible ? wording.QUESTION : title(trip)),
      muted(format.dotted(possible && trip.model, amount(trips))),
      html(
        "span",
        { class: "row push links" },
        legLink(trip.download_id, "The download"),
        legLink(trip.upload_id, "The upload"),
        findingLink(trip, possible ? "What would settle it" : "The finding"),
      ),
    ),
    html("p", {}, sentence(trip), !possible && cause(trip, trace)),
    pathList(trip),
    certaintyLine(trip),
  );
}

export const tripCard = (heading, trips, trace) =>
  trips?.length > 0 &&
  card(
    heading,
    kinds(trips).map((alike) => entry(alike, trace)),
  );
