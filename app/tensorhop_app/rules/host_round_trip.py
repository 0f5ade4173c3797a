"""Data leaves the GPU, and it or what was computed from it comes back."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from tensorhop_app.analysis import savings
from tensorhop_app.analysis.patterns import per_pattern
from tensorhop_app.analysis.trace import RoundTrip, Trace
from tensorhop_app.rules import words
from tensorhop_app.rules.base import Detailed, Facts, Finding, Group, Occurrence
from tensorhop_app.rules.route import Route, route_of
from tensorhop_app.rules.trip_fix import Plan, edits_for, library_of, plan_for

# Passing a GPU tensor has a fixed cost of its own, and below this size it cancels the gain.
WORTH_FIXING_BYTES = 512 * 1024

_WHY = {
    "forced_cpu_input": ", and goes to the host because {model} takes its inputs on the CPU, as Python models do "
    "by default",
    "preferred_memory": ", and goes to the host because {model} asks for it on the CPU{at}",
    "model_code": "",
    "cpu_step": ", and goes to the host because {model} works on the CPU, between two GPU steps",
    "cpu_operation": ", and goes to the host because an operation in {model}'s graph runs on the CPU",
    "cpu_output": ", and goes to the host because {model} produces that output on the CPU",
}
_OPENS = '`FORCE_CPU_ONLY_INPUT_TENSORS` set to "no"'
_ADVICE = {
    "forced_cpu_input": f"Let {{model}} receive GPU tensors, with {_OPENS} in its config. Every input must then be "
    "read with `{read}`, since `as_numpy()` raises on the GPU.",
    "preferred_memory": "Don't ask for this output on the CPU, and read it with `{read}`.",
    "model_code": "Keep the data on the GPU{at}.",
    "cpu_step": "Run {model} on the GPU, or move it before the first GPU step or after the last.",
    "cpu_operation": "Find the operation of {model} that runs on the CPU, and replace it with one for the GPU.",
    "cpu_output": "Have {model} leave that output on the GPU.",
}
_IN_BACKEND = {
    "onnxruntime": "Start Triton with --log-verbose=1: ONNX Runtime then lists the nodes that it placed on "
    "CPUExecutionProvider, and the Memcpy nodes that it added. Another opset or dtype often has a CUDA kernel.",
    "pytorch": "Look for .cpu(), .to('cpu'), .numpy() or .tolist() in the code that was exported, and for tensors "
    "that it creates without a device.",
    "tensorrt": "TensorRT's own layers stay on the GPU, so look at the engine's plugins and shape tensors.",
}
# By library: its name, how it reads a tensor, and how it returns one.
_IDIOMS = {
    "torch": ("PyTorch", "torch.from_dlpack(tensor)", "pb_utils.Tensor.from_dlpack(name, tensor)"),
    "cupy": ("CuPy", "tensorhop.to_cupy(tensor)", "tensorhop.to_tensor(name, array)"),
    None: ("PyTorch or CuPy", "from_dlpack", "pb_utils.Tensor.from_dlpack"),
}
# By a library that makes downloads itself: how it keeps a result on the GPU, and how the host's work gets there.
_OWN_WAYS = {
    "onnxruntime": (
        "`session.run` always returns NumPy arrays. Use `session.io_binding()` with `bind_output(name, 'cuda')` and "
        "`run_with_iobinding`, and give the OrtValue from `get_outputs()` to the next session's `bind_ortvalue_input`.",
        "make that a node at the end of the first graph, or at the start of the next",
    ),
    "jax": ("Leave the result a JAX array, and pass it on with DLPack.", "do that with `jax.numpy`"),
    "tensorflow": ("Leave the result a tf.Tensor, and pass it on with DLPack.", "do that with TensorFlow's operations"),
}
_STEERS = (
    "What is uploaded is other data, so leaving this copy out saves nothing by itself. To stay on the GPU, upload "
    "that data whole, once, and choose from it there."
)


def by_fault(trips: Iterable[RoundTrip]) -> Iterator[tuple[Route, list[RoundTrip]]]:
    """A request's trips that start at the same place, as those of a loop do, with the route of the largest."""
    alike: dict[tuple[Any, ...], list[RoundTrip]] = defaultdict(list)
    for trip in trips:
        if trip.cause != "pool_fallback":
            alike[trip.download.node, trip.download.tensor, trip.line, fault_of(route_of(trip))].append(trip)
    for found in alike.values():
        found.sort(key=lambda trip: (trip.steers, -(trip.bytes or 0)))
        yield route_of(found[0]), found


def fault_of(route: Route) -> tuple[str, str | None]:
    return route.cause, None if route.start == route.line else route.start


def concerns(trace: Trace) -> bool:
    return bool(trace.round_trips)


def observe(trace: Trace) -> Iterator[Occurrence]:
    for places, route, variant, size in _faults(trace):
        trips = [trace.round_trips[place] for place in places]
        cost_ns = saving_ns = None
        # Without a saving, one of the two ends has no time of its own.
        if all(trip.saving_ns is not None for trip in trips):
            cost_ns = _away_ns(trips)
            saving_ns = sum(trip.saving_ns or 0 for trip in trips)
            saving_ns = min(saving_ns, cost_ns) if trips[1:] else saving_ns
        yield Occurrence(trips[0].download.node, route.tensor, route.line, variant, cost_ns, saving_ns, size)


@per_pattern
def _faults(trace: Trace) -> list[tuple[list[int], Route, Detailed, int | None]]:
    """Each with the places of its trips, and their size."""
    faults, places = [], {trip: place for place, trip in enumerate(trace.round_trips)}
    for route, trips in by_fault(trace.round_trips):
        variant = Detailed(fault_of(route), (route, plan_for(trips[0], trace), trips[0].saving_is_upper_bound))
        sizes = [_size(trip) for trip in trips]
        size = sum(filter(None, sizes)) if None not in sizes else None
        faults.append(([places[trip] for trip in trips], route, variant, size))
    return faults


def advised_saving_ns(trip: RoundTrip) -> int | None:
    """None where no fix is advised for this trip by itself."""
    size = _size(trip)
    return (
        None if (size is not None and size < WORTH_FIXING_BYTES) or route_of(trip).is_a_librarys_own else trip.saving_ns
    )


def _size(trip: RoundTrip) -> int | None:
    return trip.bytes and max(trip.bytes, 0 if trip.steers else trip.upload.bytes or 0)


def _away_ns(trips: list[RoundTrip]) -> int:
    """Time in which several are under way counts once."""
    total_ns = covered_ns = 0
    for trip in sorted(trips, key=lambda trip: trip.start_ns):
        copy = trip.download.copy
        # A download by the model's code is asked for while kernels still run, and that wait is not its cost.
        left_ns = copy.asked_ns if copy and copy.measured and trip.download.hop else trip.start_ns
        total_ns += max(0, trip.end_ns - max(left_ns, covered_ns))
        covered_ns = max(covered_ns, trip.end_ns)
    return total_ns


def explain(group: Group, facts: Facts) -> Finding | None:
    route, plan, is_upper_bound = group.variant[1]
    size, catalog = group.median("amount"), facts.catalog
    why = _WHY[route.cause].format(model=group.model, at=words.at(group.line))
    amount = "Its size is unknown" if size is None else f"It is {words.size(size)}"
    summary = f"{route.sentence(catalog)} {amount}{why}."
    finding = Finding("info", summary, None, cause=route.cause, certainty=route.certainty, path=route.path(catalog))
    small = size is not None and size < WORTH_FIXING_BYTES
    if route.is_a_librarys_own:
        return finding._replace(summary=f"{route.sentence(catalog)} Both copies are the library's own.")
    if route.steers:
        return finding._replace(severity="info" if small else "warning", advice=_STEERS)
    if small:
        return finding._replace(summary=f"{summary} That is too small for a fix to save time.")
    return finding._replace(
        severity="warning",
        advice=_advice(route, plan, facts),
        edits=edits_for(route, plan, catalog),
        saving_basis=savings.basis(is_upper_bound),
        saving_is_upper_bound=is_upper_bound,
    )


def _advice(route: Route, plan: Plan, facts: Facts) -> str:
    name, read, build = _IDIOMS[library_of(plan, facts.catalog)]
    parts = [_ADVICE[route.cause].format(model=route.model, at=words.at(route.start), read=read)]
    config = facts.catalog.configs.get(route.model)
    if config is not None and not config.is_python:
        in_graph = route.cause in ("cpu_operation", "cpu_output")
        return " ".join(filter(None, (*parts, _IN_BACKEND.get(config.backend) if in_graph else None)))
    calls = route.calls(facts.catalog)
    if route.library in _OWN_WAYS:
        keeping, working = _OWN_WAYS[route.library]
        return " ".join(
            [*parts, keeping, *([f"The work on the host is {words.listed(calls)}; {working}."] if calls else [])]
        )
    if route.library is not None:
        parts.append(f"The download is made inside {route.library}: look for its option to return GPU tensors.")
    if calls:
        parts.append(f"The work on the host is {words.listed(calls)}; do that in {name}, on the GPU.")
    if route.cause in ("model_code", "cpu_step") and (route.uploader != route.model or route.cause == "cpu_step"):
        parts.append(f"Hand the result on with `{build}`, and read it with `{read}`.")
        parts += [f"{model} needs {_OPENS} for that." for model in plan.opened]
    return " ".join(parts)
