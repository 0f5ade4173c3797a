"""Data leaves the GPU, and it or what was computed from it comes back."""

from collections.abc import Iterator

from tensorhop_app.analysis.savings import BASIS
from tensorhop_app.analysis.trace import Hop, Trace
from tensorhop_app.rules import edits, words
from tensorhop_app.rules.base import Edit, Facts, Finding, Group, Occurrence

NEEDS_GPU = True
# Passing a GPU tensor has a fixed cost of its own, and below this size it cancels the gain.
WORTH_FIXING_BYTES = 512 * 1024

_WHY = {
    "forced_cpu_input": "because {model} takes its inputs on the CPU, as Python models do by default",
    "preferred_memory": "because {model} asks for it on the CPU{at}",
    "model_code": "because {model} downloads it{at}",
    "cpu_step": "because {model} works on the CPU, between two GPU steps",
}
_ADVICE = {
    "forced_cpu_input": "Let {model} receive GPU tensors. Every input must then be read with tensorhop.to_cupy, "
    "tensorhop.to_numpy or from_dlpack, since as_numpy() raises on the GPU.",
    "preferred_memory": "Don't ask for this output on the CPU, and read it with tensorhop.to_cupy or from_dlpack.",
    "model_code": "Keep the data on the GPU{at}, and do the work that follows in CuPy or PyTorch. "
    "Most NumPy functions accept CuPy arrays as they are.",
    "cpu_step": "Run {model} on the GPU, or move it before the first GPU step or after the last. "
    "Most NumPy functions accept CuPy arrays as they are.",
}


def observe(trace: Trace) -> Iterator[Occurrence]:
    for trip in trace.round_trips:
        if trip.cause == "pool_fallback":
            continue
        download = trip.download
        hops = [hop for hop in (download.hop, *trip.host_hops) if hop is not None]
        variant = (trip.cause, tuple(dict.fromkeys(_stop(hop, trace) for hop in hops)), trip.upload.line)
        # Without a saving, one of the two ends has no time of its own.
        left_ns = download.copy.asked_ns if download.copy and download.copy.measured else download.start_ns
        cost_ns = None if trip.saving_ns is None else max(0, trip.upload.end_ns - left_ns)
        size = download.bytes and max(download.bytes, trip.upload.bytes or 0)
        yield Occurrence(download.node, download.tensor, trip.line, variant, cost_ns, trip.saving_ns, size)


def _stop(hop: Hop, trace: Trace) -> tuple[str, bool, str | None, tuple[str | None, ...]]:
    """
    A model that gets the data on the host now, and must be ready to get it on the GPU: whether its config is in the
    way, where it reads the data, and where it reads other inputs that the same change would leave on the GPU.
    """
    receiver, config = hop.receiver, hop.receiver.config
    forces_cpu = hop.call is None and config is not None and config.backend == "python" and not config.gpu_inputs
    others = [
        _numpy_read(other)
        for other in (trace.hops if forces_cpu else ())
        if other.receiver is receiver and other != hop and other.call is None and other.sent.device != "cpu"
    ]
    return receiver.model, forces_cpu, _numpy_read(hop), tuple(others)


def _numpy_read(hop: Hop) -> str | None:
    name, since_ns = hop.received.name, hop.received.at_ns
    reads = [note for note in hop.receiver.span.notes if note.tensor == name and note.at_ns >= since_ns]
    return reads[0].line if reads and all(note.kind != "to_cupy" for note in reads) else None


def explain(group: Group, facts: Facts) -> Finding | None:
    cause = group.variant[0]
    size = group.median("amount")
    names = {"model": group.model, "at": words.at(group.line)}
    summary = f"{group.tensor or 'Data'} ({words.size(size)}) goes to the host and back, {_WHY[cause].format(**names)}."
    if size is not None and size < WORTH_FIXING_BYTES:
        return Finding("info", f"{summary} It is too small for a fix to save time.", None, cause=cause)
    changes = tuple(dict.fromkeys(_edits(group, facts)))
    return Finding("warning", summary, _ADVICE[cause].format(**names), changes, BASIS[cause], cause)


def _edits(group: Group, facts: Facts) -> Iterator[Edit]:
    cause, stops, upload_line = group.variant
    code, config = facts.catalog.code, facts.catalog.configs.get(group.model)
    # A CuPy array is no use to PyTorch code that expects NumPy, unless the change is on that very line.
    uses_torch = any(mark in code.get(upload_line or "", "") for mark in ("torch", ".cuda(", ".to("))
    if cause == "preferred_memory":
        yield from edits.replace_on(group.line, code, "TRITONSERVER_MEMORY_CPU", "TRITONSERVER_MEMORY_GPU")
    if cause == "cpu_step" and config is not None and config.kind == "CPU":
        yield edits.in_config(group.model, "KIND_GPU", before="KIND_CPU")
    downloads_itself = all(model != group.model for model, *_ in stops[:1]) or cause == "model_code"
    if downloads_itself and cause != "preferred_memory":
        yield from edits.stay_on_gpu(group.line, code)
    for model, forces_cpu, read_line, other_reads in stops:
        if forces_cpu:
            yield edits.in_config(model, edits.GPU_INPUTS)
        if not uses_torch or "torch." in code.get(read_line or "", ""):
            yield from edits.read_anywhere(read_line, code)
        for line in other_reads:
            if line != read_line:
                yield from edits.read_anywhere(line, code, helper="to_numpy")
    if cause == "cpu_step" or (cause == "model_code" and stops):
        yield from edits.output_anywhere(group.line)
