"""The exact change that removes a round trip: all of it, or none."""

from typing import NamedTuple

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.trace import Hop, RoundTrip, Trace
from tensorhop_app.rules import edits
from tensorhop_app.rules.base import Edit
from tensorhop_app.rules.route import Route
from tensorhop_app.structs.wire import Splice

_UNKNOWN = ("",)
_ON_CPU, _ON_GPU = ".TRITONSERVER_MEMORY_CPU", ".TRITONSERVER_MEMORY_GPU"


class Plan(NamedTuple):
    keep: tuple[str, ...]  # the rewrites of the download, and of each read on the way back
    fetch: tuple[str, ...]  # those of other reads, which the change would hand a GPU tensor
    opened: tuple[str, ...]  # the models that must take their inputs on the GPU


def plan_for(trip: RoundTrip, trace: Trace) -> Plan:
    download = trip.download
    on_the_way = [hop for hop in (download.hop, *trip.host_hops) if hop is not None]
    keep = [*((download.copy and download.copy.rewrites) or _UNKNOWN)] if download.hop is None else []
    keep += [key for hop in on_the_way for key in _reads(hop)]
    opened = {hop.receiver.model: None for hop in on_the_way if _forces_cpu(hop)}
    asked = download.hop.call.preferred_line if download.hop and download.hop.call else None
    others = [hop for hop in trip.carriers if not _forces_cpu(hop) or hop.receiver.model in opened]
    others += [
        hop
        for hop in trace.hops
        if hop.sent.device != "cpu"
        and (asked and hop.call.preferred_line == asked if hop.call else hop.receiver.model in opened)
    ]
    fetch = [key for hop in others if hop not in on_the_way for key in _reads(hop) if key not in keep or not key]
    return Plan(tuple(dict.fromkeys(keep)), tuple(dict.fromkeys(fetch)), tuple(opened))


def _forces_cpu(hop: Hop) -> bool:
    config = hop.receiver.config
    return hop.call is None and config is not None and config.is_python and not config.gpu_inputs


def _reads(hop: Hop) -> tuple[str, ...]:
    """A Python model that did not say how it reads a tensor may do so in any way."""
    node, tensor = hop.receiver, hop.received
    if "mixin" not in node.witnesses:
        return _UNKNOWN if node.config is None or node.config.is_python else ()
    read = tensor.dlpack or any(note.tensor == tensor.name for note in node.span.notes)
    said = any(other.rewrites for other in node.span.tensors)
    return tensor.rewrites or (_UNKNOWN if (read and not said) or node.span.truncated else ())


def library_of(plan: Plan, catalog: Catalog) -> str | None:
    """The one that the code on the way is written in."""
    used = {catalog.rewrites[key].library for key in plan.keep if key in catalog.rewrites}
    return next((library for library in ("torch", "cupy") if library in used), None)


def edits_for(route: Route, plan: Plan, catalog: Catalog) -> tuple[Edit, ...]:
    if route.cause in ("cpu_operation", "cpu_output"):
        return ()
    keep, fetch = ([catalog.rewrites.get(key) for key in keys] for keys in (plan.keep, plan.fetch))
    # Code that has chosen no library is given CuPy, which a PyTorch user may not have.
    if library_of(plan, catalog) == "torch" and any(one and one.keep and one.library is None for one in keep):
        return ()
    changes = [*(one.keep if one else None for one in keep), *(one.fetch if one else None for one in fetch)]
    if route.cause == "preferred_memory":
        changes.append(_ask_for_gpu(route.line or "", catalog.code.get(route.line or "", "")))
    in_code = edits.from_splices(changes)
    if in_code is None:
        return ()
    config = catalog.configs.get(route.model)
    in_configs = [edits.in_config(model, edits.GPU_INPUTS) for model in plan.opened]
    if route.cause == "cpu_step" and config is not None and config.kind == "CPU":
        if not config.is_python:
            return ()
        in_configs.insert(0, edits.in_config(route.model, "KIND_GPU", before="KIND_CPU"))
    return (*in_configs, *in_code)


def _ask_for_gpu(line: str, code: str) -> tuple[Splice, ...] | None:
    (file, _, number), start = line.rpartition(":"), code.find(_ON_CPU)
    if code.count(_ON_CPU) != 1 or not number.isdecimal():
        return None
    return (Splice(file, int(number), code, start, start + len(_ON_CPU), _ON_GPU),)
