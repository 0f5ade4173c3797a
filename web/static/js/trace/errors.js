// A request's errors in words: the one that its client got, and those that a model handled.
import { html, icon } from "../core/dom.js";
import * as format from "../core/format.js";
import { breakable } from "../views/names.js";
import { code, notice, viewLink } from "../views/widgets.js";
import { errorOf, everyRow } from "./rows.js";

/** Less the traceback, and the prefix that Triton adds on some hops only. */
const gist = (error) => error.split("\n")[0].replaceAll(/\[request id: [^\]]*\] /g, "");

const failedWithin = (row) =>
  row.children.flatMap((child) => (child.loop ? child.children : [child])).filter((child) => errorOf(child));

/** A caller that fails in other words may have failed for a reason of its own, so the search ends there. */
function origin(row) {
  const quoted = failedWithin(row).findLast((child) => gist(errorOf(row)).includes(gist(errorOf(child))));
  return quoted ? origin(quoted) : row;
}

const details = (row) => viewLink({ row: row.key, copy: null }, { class: "more" }, "Details", icon("request"));

/** The row whose error is the request's. Release 0.1.0 gave a request the error of any of its spans. */
export const failedEntry = (trace, tree) =>
  trace.error ? (tree.find((row) => errorOf(row) === trace.error) ?? tree.find((row) => errorOf(row))) : undefined;

function failureNotice(trace, entry) {
  const { model, span, key } = origin(entry);
  const isWhole = !trace.partial && trace.model === entry.model;
  return notice(
    "critical",
    [
      html("strong", {}, isWhole ? "The client got an error. " : `${entry.model} failed. `),
      breakable(gist(errorOf(entry))),
      (key !== entry.key || span?.error_line) &&
        html(
          "span",
          { class: "aside" },
          `It began in ${model}`,
          span?.error_line && [" at ", code(span.error_line)],
          ".",
        ),
    ],
    details({ key }),
  );
}

function handledNotice(rows) {
  const first = origin(rows[0]);
  return notice(
    "info",
    [
      html("strong", {}, `${format.plural(rows.length, "error was", "errors were")} handled. `),
      `${rows.length > 1 ? "The first, in" : "In"} ${first.model}: `,
      breakable(gist(errorOf(first))),
    ],
    details(first),
  );
}

export function errorNotices(trace, tree) {
  const entry = failedEntry(trace, tree);
  const handled = everyRow(tree)
    .filter((row) => !row.loop && !errorOf(row))
    .flatMap(failedWithin)
    .filter((row) => row.handled);
  return [entry && failureNotice(trace, entry), handled.length > 0 && handledNotice(handled)];
}
