"""An instance's first request after a load takes far longer than the model's others."""

import json
from collections.abc import Iterator

from tensorhop_app import units
from tensorhop_app.analysis.trace import Trace
from tensorhop_app.rules.base import Facts, Finding, Group, Occurrence
from tensorhop_app.rules.edits import in_config
from tensorhop_app.structs.wire import Config

_SLOW_NS, _SERIOUS_NS, _FACTOR, _ENOUGH_LATER = 200_000_000, 1_000_000_000, 5, 3


def observe(trace: Trace) -> Iterator[Occurrence]:
    if trace.end_ns - trace.start_ns < _SLOW_NS:
        return
    for node in trace.observed:
        execution = node.served and node.served.execution
        is_first = execution and not (execution.idle_since_ns or node.span.batch_index or node.span.first_response_ns)
        if is_first and (node.work_ns or 0) >= _SLOW_NS and not node.span.error:
            yield Occurrence(node, cost_ns=node.work_ns)


def explain(group: Group, facts: Facts) -> Finding | None:
    model, config, ran = group.model, facts.catalog.configs.get(group.model), facts.compute[group.model]
    first_ns, later = group.measures["cost_ns"].quantile(0.5) or 0, ran.count - group.seen
    if config is None or later < _ENOUGH_LATER:
        return None
    # Where the slowest of the later ones come close, it is the inputs that differ.
    usual_ns, slower_ns = (ran.quantile(share * later / ran.count) or 0 for share in (0.5, 0.9))
    if first_ns < _FACTOR * slower_ns:
        return None
    finding = Finding(
        "warning" if first_ns >= _SERIOUS_NS else "info",
        f"After a load, the first request to an instance of {model} takes {units.duration(first_ns)}, and later ones "
        f"{units.duration(usual_ns)}.",
        "Run the model once at the end of initialize, on an input of the usual shape. No request comes before that.",
        counted=(group.seen, min(1.0, group.seen / ran.count)),
        is_resolved=False,  # Only another load could show it again.
    )
    if config.is_python:  # Its code may refuse the zeros that Triton would send, and would then not load.
        return finding
    warmup = _warmup(config, facts.input_shapes.get(model, {}))
    advice = f"Give {model}/config.pbtxt a model_warmup, which Triton runs before the model is ready."
    return finding._replace(advice=advice, edits=(in_config(model, warmup),) if warmup else ())


def _warmup(config: Config, seen: dict[str, dict[object, float]]) -> str | None:
    inputs = []
    for tensor in config.inputs:
        shapes = {shape: count for shape, count in seen.get(tensor.name, {}).items() if isinstance(shape, tuple)}
        if not shapes or tensor.reshaped or config.sequence_batching:
            return None
        dims = list(max(shapes, key=shapes.__getitem__)[bool(config.max_batch_size) :])
        data_type = "TYPE_STRING" if tensor.dtype == "BYTES" else f"TYPE_{tensor.dtype}"
        value = f"data_type: {data_type} dims: {dims} zero_data: true"
        inputs.append(f"inputs {{ key: {json.dumps(tensor.name)} value {{ {value} }} }}")
    return f'model_warmup {{ name: "zeros" batch_size: 1 {" ".join(inputs)} }}' if inputs else None
