// Finds models and tensors by any part of their names.
import { edgeKey } from "./layout.js";

/** `[{model, name}]`: the tensors that clients send and get, and the names that an ensemble's steps give their outputs. */
function offTheEdges(graph, pipelines) {
  const onEdges = new Set(graph.edges.flatMap((edge) => edge.tensors.map((tensor) => tensor.name)));
  return pipelines.flatMap(({ model, steps, wires }) =>
    wires.flatMap(({ source, target, tensor: name }) => {
      const maker = steps.find((step) => step.id === source)?.model ?? model;
      return source === null || target === null || !onEdges.has(name) ? { model: maker, name } : [];
    }),
  );
}

/** `[{key, text, model}]` for a card, or `[{key, text, edge, tensor}]` for a label. A whole name comes first. */
export function findMatches(graph, pipelines, search) {
  const wanted = search.trim().toLowerCase();
  const has = (name) => name.toLowerCase().includes(wanted);
  const isWhole = ({ name }) => name.toLowerCase() === wanted;
  const best = (named) => named.find(isWhole) ?? named.find(({ name }) => has(name));

  const held = Map.groupBy(offTheEdges(graph, pipelines), (tensor) => tensor.model);
  const models = graph.nodes.flatMap(({ model }) => {
    const name = best([{ name: model }, ...(held.get(model) ?? [])])?.name;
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
