// What was seen of a tensor's values: NaN, infinities and padding.
import { html } from "../core/dom.js";
import * as format from "../core/format.js";
import { breakable } from "./names.js";
import { badge, code, muted, table } from "./widgets.js";
import { role } from "./wording.js";

export const MUCH_PADDING = 0.5;
const NAMES = { nan: "NaN or infinite", infinite: "infinite", masked: "masked with infinity" };

export const healthBadges = (tensor) => [
  tensor.non_finite > 0 &&
    badge(
      tensor.values !== "masked" && "critical",
      `${tensor.partly_read ? "at least " : ""}${format.count(tensor.non_finite)} ${NAMES[tensor.values]}`,
    ),
  tensor.padding > 0 && badge(tensor.padding >= MUCH_PADDING && "warning", `${format.percent(tensor.padding)} padding`),
];

/** The tensors of one request that hold any of that. */
export function healthTable(spans) {
  const rows = spans.flatMap((span) =>
    span.tensors.filter((one) => one.call_id == null && (one.non_finite || one.padding)).map((one) => [span, one]),
  );
  const columns = [
    ["Model", ([span]) => breakable(span.model)],
    ["Tensor", ([, one]) => [breakable(one.name), " ", muted(role(one.role))]],
    ["Type", ([, one]) => code(format.tensorType(one))],
    ["Holds", ([, one]) => html("span", { class: "row" }, healthBadges(one))],
  ];
  return rows.length > 0 && table(columns, rows.slice(0, 20));
}
