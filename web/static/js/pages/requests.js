import { navigate, onAddressChange, parameter, traceUrl } from "../core/address.js";
import { apiUrl } from "../core/api.js";
import { byId, html } from "../core/dom.js";
import * as format from "../core/format.js";
import { holdWhileInUse } from "../core/hold.js";
import { startPage } from "../core/page.js";
import { patch } from "../core/patch.js";
import { traceBadges } from "../views/trace-badges.js";
import { code, empty, meter, muted, table, viewLink } from "../views/widgets.js";

const [LIMIT, MAX_LIMIT] = [100, 1000];
const form = byId("filters");
const inputs = [...form.querySelectorAll("input")];
const eachFilter = (read) => Object.fromEntries(inputs.map((input) => [input.name, read(input)]));
const limit = () => Number(parameter("limit") ?? LIMIT);
const listUrl = (scope) =>
  apiUrl("traces", { ...scope.query, ...eachFilter((input) => parameter(input.name)), limit: limit() });
const hold = holdWhileInUse(byId("requests"), () => page.redraw());

function list(traces, scope) {
  const longest = Math.max(1, ...traces.map((trace) => trace.duration_ns ?? 0));
  const columns = [
    ["Ended", (trace) => muted(format.moment(trace.received_ns))],
    ["Model", (trace) => html("a", { href: traceUrl(trace.id), class: "row-link" }, trace.model), "fifth"],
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
  return [
    html(
      "div",
      { "data-holds": true },
      table(columns, traces, (trace) => ({ "data-key": trace.id })),
    ),
    traces.length >= limit() &&
      empty(
        `The newest ${format.count(traces.length)}. `,
        limit() < MAX_LIMIT && viewLink({ limit: MAX_LIMIT }, {}, `Show up to ${format.count(MAX_LIMIT)}`),
      ),
  ];
}

const page = startPage({
  reads: (scope) => ({ list: listUrl(scope), graph: apiUrl("graph", scope.query) }),
  draw({ list: { traces }, graph }, scope) {
    const { rows, held } = hold(listUrl(scope), traces);
    const nothing = empty(
      "No recorded request matches. ",
      scope.window !== "all" && viewLink({ window: "all" }, {}, "Look beyond this window"),
    );
    patch(byId("requests"), rows.length ? list(rows, scope) : nothing);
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
    else if (input.value !== (parameter(input.name) ?? "")) input.value = parameter(input.name) ?? "";
  }
}

const isSet = (input) => (input.type === "checkbox" ? input.checked : input.validity.valid);
fillForm();
onAddressChange(() => !form.contains(document.activeElement) && fillForm());
addEventListener("popstate", fillForm);
form.addEventListener("input", () =>
  navigate(
    eachFilter((input) => (isSet(input) ? input.value : null)),
    { replace: true },
  ),
);
form.addEventListener("reset", () => navigate(eachFilter(() => null)));
form.addEventListener("submit", (event) => event.preventDefault());
