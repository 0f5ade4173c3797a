// The side panel for a model, an edge or a tensor.
import { pageUrl } from "../core/address.js";
import { html, icon } from "../core/dom.js";
import * as format from "../core/format.js";
import { PERCENTILES, sum } from "../core/numbers.js";
import { placement as placementText } from "../graph/cards.js";
import { findingList } from "../views/finding-link.js";
import { profileSections } from "../views/lines.js";
import {
  badge,
  code,
  deviceChip,
  facts,
  meter,
  muted,
  panelHeader,
  section,
  table,
  tripBadge,
  value,
  viewLink,
} from "../views/widgets.js";
import * as wording from "../views/wording.js";
import { hasRareInterval } from "./placement-chart.js";

export const NO_SELECTION = { model: null, target: null, tensor: null };
const SHAPES = 5;

function heading({ model, target, tensor }) {
  const owner = target ? `${model} → ${target}` : model;
  const kind = tensor ? ["Tensor of ", viewLink({ tensor: null }, {}, owner)] : target ? "Edge" : "Model";
  return panelHeader(kind, tensor ?? owner, NO_SELECTION);
}

const percentiles = (found) =>
  found?.p50 == null ? format.UNKNOWN : PERCENTILES.map((key) => format.duration(found[key])).join(" · ");

const nodeFacts = (node, graph) =>
  facts([
    ["Runs on", [deviceChip(node.device), " ", node.backend, !node.witnesses.length && muted(" · not instrumented")]],
    [
      "Requests",
      format.dotted(
        format.count(node.requests),
        node.rate != null && format.rate(node.rate),
        node.errors > 0 && format.plural(node.errors, "error"),
        node.refused > 0 && `${format.count(node.refused)} of them refused`,
        node.cancelled > 0 && `${format.count(node.cancelled)} cancelled`,
      ),
    ],
    ["p50 · p95 · p99", percentiles(node.latency_ns)],
    node.witnesses.includes("tap") && node.queue_ns != null && ["Without the queue", percentiles(node.compute_ns)],
    node.first_response_ns && ["First response", percentiles(node.first_response_ns)],
    node.busy != null && [
      "Instances",
      format.dotted(
        `${format.percent(node.busy)} busy`,
        node.blocked > 0 && `${format.percent(node.blocked)} blocked on calls`,
      ),
    ],
    node.cpu_cores != null && [
      "Its stubs",
      format.dotted(`${format.number(node.cpu_cores)} cores`, format.bytes(node.memory_bytes)),
    ],
    ["Mean in queue", format.duration(node.queue_ns)],
    node.round_trips > 0 && ["Round trips", tripBadge(format.total(format.count(node.round_trips), graph))],
  ]);

const edgeFacts = (edge, graph) =>
  facts([
    ["Kind", edge.kind === "bls" ? "BLS call" : `step of ${edge.ensemble}`],
    [
      "Calls",
      format.dotted(
        format.count(edge.calls),
        edge.rate != null && format.rate(edge.rate),
        edge.calls_per_request != null && `${format.number(edge.calls_per_request)} a request`,
      ),
    ],
    ["Carried", format.total(format.bytes(edge.bytes), graph)],
    ...Object.entries(edge.causes ?? {}).map(([cause, trips]) => [
      "Round trips",
      [tripBadge(format.total(format.count(trips), graph)), " ", wording.cause(cause)],
    ]),
  ]);

function placement(detail) {
  const [cpu, gpu] = [sum(detail.placement.cpu), sum(detail.placement.gpu)];
  if (cpu + gpu === 0) return section("Placement", muted("No tensor was seen here in this window."));
  const share = (side, seen) =>
    html(
      "li",
      {},
      html("i", { class: ["key", side] }),
      `${side.toUpperCase()} ${format.percent(seen / (cpu + gpu))} (`,
      value(format.total(format.count(seen), detail)),
      ")",
    );
  return section(
    "Placement",
    html("ul", { class: "legend shares" }, share("gpu", gpu), share("cpu", cpu)),
    html("div", {
      id: "placement",
      "data-keep": true,
      role: "img",
      "aria-label": "Share of tensors on the GPU and on the CPU over time",
    }),
    hasRareInterval(detail.placement) &&
      html(
        "p",
        { class: "muted rare" },
        html("i", { class: "key mark" }),
        "A rare placement, drawn taller than its share",
      ),
  );
}

function tensorEntry(tensor, detail, edges) {
  const seen = tensor.cpu + tensor.gpu;
  const side = (name) =>
    tensor[name] > 0 &&
    deviceChip(name, `${name.toUpperCase()}${tensor[name] < seen ? ` ${format.percent(tensor[name] / seen)}` : ""}`);
  const shapes = tensor.shapes.toSorted((a, b) => b.count - a.count);
  const direction = ["input", "call_input", "request"].includes(tensor.role) ? "request" : "response";
  const carried = edges
    .flatMap((edge) => edge.tensors)
    .filter((other) => other.name === tensor.name && other.direction === direction);
  const line = (...children) => html("div", { class: "spread" }, children);
  return html(
    "li",
    { "data-key": `${tensor.role} ${tensor.name} ${tensor.dtype}` },
    line(
      html("span", {}, viewLink({ tensor: tensor.name }, {}, tensor.name), " ", muted(wording.role(tensor.role))),
      html(
        "span",
        { class: "row" },
        tensor.cpu > 0 && tensor.gpu > 0 && badge("warning", "flips"),
        side("gpu"),
        side("cpu"),
      ),
    ),
    shapes
      .slice(0, SHAPES)
      .map(({ shape, count }) =>
        line(
          code(format.tensorType({ dtype: tensor.dtype, shape })),
          muted(value(format.total(format.count(count), detail)), "×"),
        ),
      ),
    shapes.length > SHAPES && muted(`and ${format.plural(shapes.length - SHAPES, "more shape")}`),
    carried.map((other) =>
      line(
        muted(format.dotted(format.bytes(other.bytes), placementText(other))),
        other.round_trips > 0 && tripBadge("round trip"),
      ),
    ),
  );
}

function batchSizes(sizes, times = {}) {
  const rows = Object.entries(sizes ?? {}).sort(([a], [b]) => a - b);
  const executions = sum(rows.map(([, count]) => count));
  const columns = [
    ["Size", ([size]) => size],
    ["Executions", ([, count]) => meter(count / executions), "wide"],
    ["Share", ([, count]) => format.percent(count / executions), "number"],
    ...(Object.keys(times).length
      ? [
          ["Time", ([size]) => format.duration(times[size]), "number"],
          ["An item", ([size]) => format.duration(times[size] && times[size] / size), "number"],
        ]
      : []),
  ];
  return executions > 0 && section("Batch sizes", table(columns, rows));
}

function copies(detail) {
  const entry = (copy) =>
    html(
      "li",
      { "data-key": copy.direction },
      html(
        "div",
        { class: "spread" },
        html("strong", {}, wording.direction(copy.direction)),
        copy.measured >= copy.count
          ? badge("ok", "measured")
          : badge(
              "inferred",
              copy.measured > 0 ? `${format.percent(1 - copy.measured / copy.count)} inferred` : "inferred",
            ),
      ),
      muted(
        value(format.total(format.plural(copy.count, "copy", "copies"), detail)),
        " · ",
        value(format.total(format.bytes(copy.bytes), detail)),
      ),
      facts(
        PERCENTILES.map((key) => [key, format.duration(copy.duration_ns?.[key])]),
        "figures small",
      ),
    );
  return section(
    "Copies",
    detail.copies.length
      ? html("ul", { class: "entries" }, detail.copies.map(entry))
      : muted("None seen in this window."),
  );
}

/** The edges into and out of a model, each as a link. */
function neighbours(model, graph) {
  const list = (title, edges, other) =>
    edges.length > 0 &&
    section(
      title,
      html(
        "ul",
        { class: "entries" },
        edges.map((edge) =>
          html(
            "li",
            { class: "spread", "data-key": `${other(edge)} ${edge.ensemble}` },
            viewLink({ model: edge.source, target: edge.target, tensor: null }, {}, other(edge)),
            muted(format.dotted(format.plural(edge.calls, "call"), edge.ensemble && `in ${edge.ensemble}`)),
          ),
        ),
      ),
    );
  const [into, from] = ["target", "source"].map((end) => graph.edges.filter((edge) => edge[end] === model));
  return [list("Callers", into, (edge) => edge.source), list("Callees", from, (edge) => edge.target)];
}

export function detailPanel(selection, detail, graph, profile) {
  const { model, target, tensor } = selection;
  const node = !target && graph.nodes.find((other) => other.model === model);
  const edges = graph.edges.filter((edge) => edge.source === model && edge.target === target);
  return [
    heading(selection),
    !tensor &&
      html(
        "section",
        {},
        node && nodeFacts(node, graph),
        edges.map((edge) => edgeFacts(edge, graph)),
      ),
    detail.findings.length > 0 && section("Findings", findingList(detail.findings)),
    profileSections(profile),
    node && !tensor && neighbours(model, graph),
    placement(detail),
    detail.tensors.length > 0 &&
      section(
        "Tensors",
        html(
          "ul",
          { class: "entries" },
          detail.tensors.map((entry) => tensorEntry(entry, detail, edges)),
        ),
      ),
    copies(detail),
    batchSizes(detail.batch_sizes, node?.batch_ns),
    html(
      "section",
      { "data-key": "requests" },
      html(
        "a",
        { class: "button", href: pageUrl("traces", { model: target ?? model }) },
        "Requests through it",
        icon("request"),
      ),
    ),
  ];
}
