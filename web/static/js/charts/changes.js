// Deploys and other changes: as marks on the charts and as a list, each leading to a comparison of before and after.
import { pageUrl } from "../core/address.js";
import { html } from "../core/dom.js";
import * as format from "../core/format.js";
import { card, moreLink, muted } from "../views/widgets.js";

// Marks that are closer than this share of the axis would cover each other.
const CLOSEST = 0.025;
const NAMED = 3;

const TEXTS = {
  version: ({ model, version, previous_version: previous }) => `${model}: version ${previous} → ${version}`,
  source: ({ model }) => `${model}: code changed`,
  config: ({ model }) => `${model}: config changed`,
  load: ({ model, version }) => `${model}: version ${version} loaded`,
  shift: ({ model }) => `${model}: got worse, with no deploy`,
  recovery: ({ model }) => `${model}: recovered, with no deploy`,
};
const describe = (change) => TEXTS[change.kind]?.(change) ?? `${change.model}: ${change.kind}`;
const isPlain = (change) => change.kind === "load";

const where = ({ sources }) => (sources.length > 2 ? format.plural(sources.length, "server") : sources.join(" and "));

function gather({ changes, since, until }, namesServers) {
  const text = (change) => (namesServers ? `${describe(change)} on ${where(change)}` : describe(change));
  const groups = [];
  // A model that was already loaded when the service started did not change.
  for (const change of changes.filter(({ kind, at }) => kind !== "seen" && at >= since && at < until)) {
    if (change.at - (groups.at(-1)?.[0].at ?? -Infinity) <= CLOSEST * (until - since)) groups.at(-1).push(change);
    else groups.push([change]);
  }
  return groups.map((group) => {
    const telling = group.every(isPlain) ? group : group.filter((change) => !isPlain(change));
    const texts = group.toSorted((a, b) => isPlain(a) - isPlain(b)).map(text);
    return {
      at: telling[0].at,
      last: telling.at(-1).at,
      plain: group.every(isPlain),
      texts: texts.length > NAMED ? [...texts.slice(0, NAMED), `and ${texts.length - NAMED} more`] : texts,
    };
  });
}

/** Each side reaches to the next real change, so that it shows one state of the models. Null if nothing came before. */
function comparisonUrl(mark, marks, timeline, scope) {
  const real = marks.filter((other) => !other.plain);
  const previous = real.findLast((other) => other.at < mark.at);
  const from = previous ? previous.last + 1 : timeline.since;
  const busy = (start, step) =>
    start + timeline.step > from && start < mark.at && timeline.series.some((series) => series.requests[step] > 0);
  if (from >= mark.at || !timeline.t.some(busy)) return null;
  // The second of a change has requests of both sides.
  const after = mark.last + 1;
  const end = real.find((other) => other.at > mark.at)?.at ?? scope.to;
  const source = scope.name;
  return pageUrl("compare", {
    before: source,
    after: source,
    before_from: from,
    before_to: mark.at,
    after_from: after,
    after_to: end === null ? null : Math.max(end, after + 1),
  });
}

/** The oldest first. `flag()` makes the element that stands on a chart. */
export function marksOf(timeline, scope) {
  const marks = gather(timeline, scope.shown.length > 1);
  return marks.map((mark) => {
    const href = comparisonUrl(mark, marks, timeline, scope);
    const tip = format.lines(format.time(mark.at), mark.texts, href && "Click to compare before and after");
    // The list has the same links for the keyboard.
    const attributes = {
      class: ["flag", mark.plain && "plain"],
      href,
      "data-tip": tip,
      tabindex: -1,
      "aria-hidden": "true",
    };
    return { ...mark, href, flag: () => html("a", attributes) };
  });
}

export function changeList(marks, timeline) {
  const row = ({ at, texts, plain, href }) =>
    html(
      "li",
      { "data-key": at },
      html("i", { class: ["flag", plain && "plain"] }),
      muted(format.time(at)),
      html("span", { class: "what" }, texts.join(", ")),
      href && moreLink(href, "Compare before and after"),
    );
  const leftOut = [
    timeline.changes_left_out > 0 && `${format.count(timeline.changes_left_out)} more are left out.`,
    timeline.changes_since && `Changes before ${format.time(timeline.changes_since)} are not listed.`,
  ].filter(Boolean);
  return (
    marks.length > 0 &&
    card(
      "Changes",
      html(
        "ul",
        { class: "changes", tabindex: 0, "aria-label": "Changes, the latest first" },
        marks.toReversed().map(row),
      ),
      leftOut.length > 0 && html("p", { class: "empty" }, `${leftOut.join(" ")} Choose a shorter time.`),
    )
  );
}
