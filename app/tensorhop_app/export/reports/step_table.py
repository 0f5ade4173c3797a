"""Each step of a pipeline with its tensors, its time and its errors, in words that Markdown and HTML share."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tensorhop_app import units
from tensorhop_app.structs import api

HEADINGS = ("Step", "Takes", "Gives", "Time in a request", "Errors")
_LEAST_PHASE = 0.05
_PHASES = {
    "queue": "in the queue",
    "batch_wait": "batch filling",
    "inputs": "Triton handling inputs",
    "own": "own code",
    "rest_of_batch": "others in its batch",
    "bls": "call overhead",
    "outputs": "Triton handling outputs",
    "cache": "in the response cache",
    "unseen": "not seen",
    "shared_call": "in its batch's call",
}


class StepRow(NamedTuple):
    name: str
    takes: list[str]
    gives: list[str]
    time: list[str]
    errors: str


def step_rows(pipeline: api.Pipeline) -> list[StepRow]:
    sides = {side for wire in pipeline.wires for side in (wire.made_on, wire.taken_on)}
    has_gpu = "gpu" in sides or any(step.device == "gpu" for step in pipeline.steps)
    # A group's own time is that of an ensemble whose steps were not timed, or what lies between them.
    groups = [group for group in pipeline.groups if group.errors or (group.share or 0) >= _LEAST_PHASE]
    return [
        StepRow(
            _name(step),
            _tensors((wire for wire in pipeline.wires if wire.target == step.id), False, step, has_gpu),
            _tensors((wire for wire in pipeline.wires if wire.source == step.id), True, step, has_gpu),
            _time(step),
            units.count(step.errors),
        )
        for step in sorted([*groups, *pipeline.steps], key=lambda step: step.column)
    ]


def _name(step: api.PipelineStep) -> str:
    if step.is_caller:
        return f"{step.model} ({'queue' if step.kind == 'queue' else 'own code'})"
    notes = [f"x{units.count(step.runs)}"] * (step.runs >= 1.5)
    notes += [f"in {units.percent(step.share_of_requests)} of requests"] * (step.share_of_requests < 0.95)
    return re.sub(r"#(\d+)", r" (\1)", step.id).replace("//", " > ") + (f" ({', '.join(notes)})" if notes else "")


def _tensors(wires: Iterable[api.PipelineWire], are_made: bool, step: api.PipelineStep, has_gpu: bool) -> list[str]:
    found: dict[tuple[str, str], str] = {}
    for wire in wires:
        name, side = (wire.tensor, wire.made_on) if are_made else (wire.taken_as or wire.tensor, wire.taken_on)
        sizes = wire.shape if are_made else wire.taken_shape
        shape = "" if sizes is None else f"[{','.join(map(str, sizes))}]"
        is_copied_here = wire.copy_ns is not None and (wire.target is None or not are_made)
        parts = [
            f"{name} {wire.dtype or ''}{shape}".strip(),
            units.size(wire.bytes) if wire.bytes else "",
            f"on the {side.upper()}" * has_gpu,
            f"copy {units.duration(wire.copy_ns)}" * is_copied_here,
            "made or passed on" * (are_made and step.is_caller and wire.certainty == "possible"),
        ]
        if is_copied_here or (name, side) not in found:
            found[name, side] = ", ".join(filter(None, parts))
    return list(found.values())


def _time(step: api.PipelineStep) -> list[str]:
    if step.share is None:
        return ["not timed"]
    whole_ns = sum(step.phases.values())
    named = ((phase, ns) for phase, ns in step.phases.items() if ns >= _LEAST_PHASE * whole_ns)
    phases = ", ".join(f"{_PHASES.get(phase, phase)} {units.duration(ns)}" for phase, ns in named)
    return (
        [f"{units.percent(step.share)}, {units.duration(whole_ns)}", phases] if phases else [units.percent(step.share)]
    )
