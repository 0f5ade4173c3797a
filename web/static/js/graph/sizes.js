// How wide cards and labels must be for their names. Beyond a limit, a name loses its middle instead.
import { textWidth } from "../views/names.js";

const CARD_HEIGHT = 46;
const LABEL_LINE = 23;
// What stands beside the names: padding and a badge; a tensor's type, size and placement.
const BESIDE = { model: 50, tensor: 310 };

const room = (names, font, least, most) =>
  Math.ceil(
    Math.min(
      most,
      [...new Set(names)].reduce((widest, name) => Math.max(widest, textWidth(name, font)), least),
    ),
  );

export function sizesFor(models, edges, lines) {
  const tensors = edges.flatMap((edge) => edge.tensors.map((tensor) => tensor.name));
  const callee =
    room(
      edges.map((edge) => edge.target),
      "11px",
      40,
      150,
    ) + 7;
  return {
    card: { width: room(models, "600 12.5px", 172, 290) + BESIDE.model, height: CARD_HEIGHT },
    label: { width: room(tensors, "600 11px", 42, 150) + BESIDE.tensor + callee, height: lines * LABEL_LINE },
    callee,
  };
}
