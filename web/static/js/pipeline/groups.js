// An ensemble or a caller inside a pipeline is a group of steps. It is drawn as one step until it is opened.

/** The groups around a step, the outermost first. */
function around(step, groups) {
  const group = groups.get(step.group);
  return group ? [...around(group, groups), group] : [];
}

/**
 * The pipeline as it is drawn. A caller starts open. So does an ensemble that is the only step, or holds one of the
 * models that are `flagged`. Those whose ids are `toggled` are the other way.
 */
export function folded(pipeline, flagged, toggled) {
  const groups = new Map(pipeline.groups.map((group) => [group.id, group]));
  const all = [...pipeline.steps, ...pipeline.groups];
  const inside = (group) => all.filter((step) => around(step, groups).includes(group));
  const trips = new Set(pipeline.round_trips.map((trip) => trip.step));
  const startsOpen = (group) =>
    group.kind === "caller" ||
    inside(group).some((step) => flagged.has(step.model) || trips.has(step.id)) ||
    !all.some((step) => step !== group && step.group === group.group && !step.is_caller);
  const open = new Set(pipeline.groups.filter((group) => startsOpen(group) !== toggled.includes(group.id)));
  const shownAs = new Map(all.map((step) => [step.id, around(step, groups).find((one) => !open.has(one)) ?? step]));

  function closed(group) {
    const parts = [group, ...inside(group)];
    const sum = (read) => parts.reduce((total, part) => total + (read(part) ?? 0), 0);
    const phases = [...new Set(parts.flatMap((part) => Object.keys(part.phases)))];
    return {
      ...group,
      device: parts.some((part) => part.device === "gpu") ? "gpu" : "cpu",
      share: parts.some((part) => part.share === null) ? null : sum((part) => part.share),
      errors: parts.some((part) => part.errors === null) ? null : sum((part) => part.errors),
      phases: Object.fromEntries(phases.map((phase) => [phase, sum((part) => part.phases[phase])])),
      models: parts.map((part) => part.model),
      holds: parts.filter((part) => part.kind === "model").length,
    };
  }

  const visible = all.filter((step) => shownAs.get(step.id) === step);
  const steps = visible.filter((step) => !open.has(step)).map((step) => (groups.has(step.id) ? closed(step) : step));
  const ids = new Set([null, ...steps.map((step) => step.id)]);
  const idOf = (id) => shownAs.get(id)?.id ?? null;
  return {
    ...pipeline,
    steps: steps.sort((a, b) => a.column - b.column),
    opened: visible.filter((step) => open.has(step)),
    wires: pipeline.wires
      .filter((wire) => idOf(wire.source) !== idOf(wire.target) || !groups.has(idOf(wire.source)))
      .map((wire) => ({ ...wire, source: idOf(wire.source), target: idOf(wire.target) }))
      .filter((wire) => ids.has(wire.source) && ids.has(wire.target)),
    round_trips: pipeline.round_trips.map((trip) => ({ ...trip, step: idOf(trip.step) })),
  };
}
