// Finds models and tensors by any part of their names.
import { edgeKey } from "./layout.js";

/** `[{key, text, model}]` for a card, or `[{key, text, edge, tensor}]` for a label. A whole name comes first. */
export function findMatches(graph, search) {
  const wanted = search.trim().toLowerCase();
  const has = (name) => name.toLowerCase().includes(wanted);
  const isWhole = ({ name }) => name.toLowerCase() === wanted;
  const best = (named) => named.find(isWhole) ?? named.find(({ name }) => has(name));

  const namesOnEdges = Map.groupBy(
    graph.edges.flatMap((edge) =>
      edge.tensors.flatMap(({ name }) => [edge.source, edge.target].map((end) => [end, name])),
    ),
    ([end]) => end,
  );
  const models = graph.nodes.flatMap(({ model, tensors }) => {
    const offTheEdges = tensors.filter((own) => !namesOnEdges.get(model)?.some(([, name]) => name === own));
    const name = best([model, ...offTheEdges].map((own) => ({ name: own })))?.name;
    return name ? { key: model, name, text: name === model ? model : `${name}, in ${model}`, model } : [];
  });
  const onEdges = graph.edges.flatMap((edge) => {
    const tensor = best(edge.tensors);
    if (!tensor) return [];
    const text = `${tensor.name}, ${edge.source} → ${edge.target}`;
    return { key: edgeKey(edge), name: tensor.name, text, edge, tensor };
  });
  return [...models, ...onEdges].sort((a, b) => isWhole(b) - isWhole(a));
}
