import { navigate, onAddressChange, parameter, traceUrl } from "../core/address.js";
import { apiUrl } from "../core/api.js";
import { byId, html } from "../core/dom.js";
import * as format from "../core/format.js";
import { holdWhileInUse } from "../core/hold.js";
import { startPage } from "../core/page.js";
import { patch } from "../core/patch.js";
import { breakable } from "../views/names.js";
import { traceBadges } from "../views/trace-badges.js";
import { code, empty, fillSelect, meter, muted, pager, table, viewLink } from "../views/widgets.js";

const LIMIT = 100;
const SORTS = [
  ["", "Newest first"],
  ["oldest", "Oldest first"],
  ["slowest", "Slowest first"],
];
const form = byId("filters");
const inputs = [...form.querySelectorAll("input")];
const eachFilter = (read) => Object.fromEntries(inputs.map((input) => [input.name, read(input)]));
// An id that is pasted from a log often brings a space with it.
const filter = (input) => parameter(input.name)?.trim() ?? "";
const timedModel = () => (parameter("min_duration_ms") || parameter("max_duration_ms")) && filter(form.elements.model);
const listUrl = (scope) =>
  apiUrl("traces", {
    ...scope.query,
    ...eachFilter(filter),
    request_id: null,
    request_id_prefix: filter(form.elements.request_id),
    times_model: timedModel() && "true",
    sort: parameter("sort"),
    cursor: parameter("cursor"),
    limit: parameter("limit") ?? LIMIT,
  });
// A cursor leads only onwards, so the way back is remembered: for each page, the one before it.
const earlier = new Map();
const hold = holdWhileInUse(byId("requests"), () => page.redraw());

function list(traces, scope) {
  const longest = Math.max(1, ...traces.map((trace) => trace.duration_ns ?? 0));
  const columns = [
    ["Ended", (trace) => muted(format.moment(trace.received_ns))],
    ["Model", (trace) => html("a", { href: traceUrl(trace.id), class: "row-link" }, breakable(trace.model)), "fifth"],
    ["Request id", (trace) => (trace.request_id ? code(trace.request_id) : muted("none"))],
    scope.shown.length > 1 && ["Server", (trace) => trace.source],
    ["Spans", (trace) => format.count(trace.spans), "number"],
    ["Duration", (trace) => format.duration(trace.duration_ns), "number"],
    [
      html("span", { class: "unseen" }, "Against the longest"),
      (trace) => meter(trace.duration_ns / longest, trace.round_trips > 0 && "trip"),
      "fifth",
    ],
    ["Notes", (trace) => html("span", { class: "row" }, traceBadges(trace)), "fifth"],
  ];
  return html(
    "div",
    { "data-holds": true },
    table(columns, traces, (trace) => ({ "data-key": trace.id })),
  );
}

function pages({ traces, next }) {
  const cursor = parameter("cursor");
  if (next) earlier.set(next, cursor);
  const link = (to, text) => viewLink({ cursor: to }, { class: "button", "data-key": text, "data-turns": true }, text);
  const back = earlier.has(cursor) ? link(earlier.get(cursor), "Previous") : link(null, "First page");
  return pager(`${format.plural(traces.length, "request")} on this page`, cursor && back, next && link(next, "Next"));
}

function nothing({ problems }, graph, scope) {
  const model = filter(form.elements.model);
  const unknown = model && graph.nodes.length > 0 && !graph.nodes.some((node) => node.model === model);
  return empty(
    "No recorded request matches. ",
    unknown ? ["No model in this window is called ", code(model), ". "] : problems.map((problem) => `${problem.text} `),
    scope.window !== "all" && viewLink({ window: "all", cursor: null }, {}, "Look beyond this window"),
  );
}

const page = startPage({
  reads: (scope) => ({ answer: listUrl(scope), graph: apiUrl("graph", scope.query) }),
  draw({ answer, graph }, scope) {
    // The cursor of the next page is held with the rows, or that page would repeat some of them.
    const { rows: shown, held } = hold(listUrl(scope), answer);
    patch(
      byId("requests"),
      shown.traces.length ? list(shown.traces, scope) : nothing(shown, graph, scope),
      pages(shown),
    );
    patch(
      byId("timed"),
      timedModel() && [
        "The limits apply to the time in ",
        code(timedModel()),
        ". Duration is that of the whole request.",
      ],
    );
    patch(byId("held"), held && !scope.recording && "Held while you are on the list");
    patch(
      byId("models"),
      graph.nodes
        .map((node) => node.model)
        .sort()
        .map((model) => html("option", { value: model })),
    );
  },
});

function fillForm() {
  for (const input of inputs) {
    if (input.type === "checkbox") input.checked = parameter(input.name) === "true";
    else if (input.value.trim() !== filter(input)) input.value = filter(input);
  }
  fillSelect(form.elements.sort, SORTS, parameter("sort") === "newest" ? "" : (parameter("sort") ?? ""));
}

const isSet = (input) => (input.type === "checkbox" ? input.checked : input.validity.valid);
fillForm();
onAddressChange(() => !form.contains(document.activeElement) && fillForm());
addEventListener("popstate", fillForm);
form.addEventListener("input", () => {
  const filters = eachFilter((input) => (isSet(input) ? input.value.trim() : null));
  navigate({ ...filters, sort: form.elements.sort.value, cursor: null }, { replace: true });
});
form.addEventListener("reset", () => navigate({ ...eachFilter(() => null), sort: null, cursor: null }));
form.addEventListener("submit", (event) => event.preventDefault());
byId("requests").addEventListener("click", ({ target }) => target.closest("[data-turns]") && scrollTo(0, 0));
