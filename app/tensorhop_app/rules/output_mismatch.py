"""Outputs are missing, or differ from the config in dtype or shape. Triton checks none of this."""

from collections.abc import Iterator

from tensorhop_app.analysis.inputs_in_place import results_left_in_inputs
from tensorhop_app.analysis.trace import Trace, TraceNode
from tensorhop_app.rules.base import Facts, Finding, Group, Occurrence

_OTHER_SIZE = "another size on axis "
_FAULTS = {"unshared": "missing", "unknown": "in_place", "shared": "shared"}


def observe(trace: Trace) -> Iterator[Occurrence]:
    for node in trace.nodes:
        span, config = node.span, node.config
        if not node.ran or config is None:
            continue
        if span.missing and not _may_leave_out(node):
            access = {tensor.name: access for tensor, access in results_left_in_inputs(node)}
            for name in span.missing:
                if access.get(name) != "copy":  # which is a lost write
                    yield Occurrence(node, name, variant=(_FAULTS[access.get(name, "unshared")], None, None))
        for declared in config.outputs:
            for tensor in span.tensors:
                if tensor.role != "output" or tensor.name != declared.name:
                    continue
                if tensor.dtype != declared.dtype and tensor.dtype != "UNKNOWN":
                    yield Occurrence(node, tensor.name, variant=("dtype", declared.dtype, tensor.dtype))
                dims = config.shape_of(declared)
                if dims != tensor.shape and not _fits(tensor.shape, dims):
                    yield Occurrence(node, tensor.name, variant=("shape", dims, _pattern(tensor.shape, dims)))
                elif (rows := _rows_given(node)) > 1 and rows not in tensor.shape:
                    yield Occurrence(node, tensor.name, variant=("rows", None, tensor.shape[0] == 1))


def _rows_given(node: TraceNode) -> int:
    """0 unless each should get a row of the answer. A stream may give them one at a time."""
    if node.config is None or not node.config.max_batch_size or node.config.decoupled:
        return 0
    return next((tensor.shape[0] for tensor in node.span.tensors if tensor.role == "input" and tensor.shape), 0)


def _may_leave_out(node: TraceNode) -> bool:
    """Triton asks for every output if the caller names none, and a model need then give only some."""
    given = {tensor.name for tensor in node.span.tensors if tensor.role == "output"}
    declared = {tensor.name for tensor in node.config.outputs} if node.config else set()
    is_named = node.ensemble is not None or (node.served is not None and node.served.names_outputs)
    return bool(given) and not is_named and given | set(node.span.missing) == declared


def _fits(shape: tuple[int, ...], dims: tuple[int, ...]) -> bool:
    return len(shape) == len(dims) and all(want in (-1, have) for have, want in zip(shape, dims, strict=True))


def _pattern(shape: tuple[int, ...], dims: tuple[int, ...]) -> str:
    """Leaves out the sizes, which may vary, so that one fault is one finding."""
    if len(shape) != len(dims):
        return _dimensions(len(shape))
    axis = next(axis for axis, want in enumerate(dims) if want not in (-1, shape[axis]))
    return f"{_OTHER_SIZE}{axis}"


def _dimensions(count: int) -> str:
    return f"{count} dimension{'' if count == 1 else 's'}"


def explain(group: Group, facts: Facts) -> Finding | None:
    fault, declared, actual = group.variant
    model, name = group.model, group.tensor
    if fault == "rows":
        return _of_rows(group, facts) if actual else None
    if fault == "shared":
        summary = f"{model} returns no {name}, but has the client's shared memory of that name, and can write there."
        return Finding("info", summary, None)
    if fault == "in_place" and any(known[:3] == (model, "lost_write", name) for known in facts.faults):
        return None
    if fault in ("missing", "in_place"):
        summary = f"{model} leaves the requested output {name} out of its response."
        if fault == "in_place":
            summary += f" If it writes into its input {name} instead, that may be a copy which the client never sees."
        return Finding("warning", summary, f"Return a tensor named {name}, or remove it from {model}/config.pbtxt.")
    if fault == "dtype":
        config_type = "TYPE_STRING" if actual == "BYTES" else f"TYPE_{actual}"
        return Finding(
            "warning",
            f"{model} returns {name} as {actual}, but its config says {declared}.",
            f"Convert the array to {declared} before returning it, or give {name} `data_type: {config_type}` in "
            f"{model}/config.pbtxt.",
        )
    config = facts.catalog.configs.get(model)
    return Finding(
        "warning",
        f"{model} returns {name} with {actual}, but its config says {list(declared)}.",
        _shape_advice(model, str(name), tuple(declared), actual, batched=bool(config and config.max_batch_size)),
        cause="shape",
    )


def _of_rows(group: Group, facts: Facts) -> Finding | None:
    """A detector gives a row for each thing that it finds, which is now and then one."""
    model, name = group.model, group.tensor
    if group.seen < 3 or (model, "output_mismatch", name, None, ("rows", None, False)) in facts.faults:
        return None
    return Finding(
        "info",
        f"{model} returns one row of {name} for requests with several.",
        f"With max_batch_size above 0, one request can hold several items. Unless {model} is meant to merge them, "
        "answer each, and not only the first.",
        cause="rows",
    )


def _shape_advice(model: str, name: str, dims: tuple[int, ...], pattern: str, batched: bool) -> str:
    """A -1 in a config means any size, and is no argument for reshape. Nor can reshaping mend a wrong size."""
    file, first_listed = f"{model}/config.pbtxt", int(batched)
    batch_note = " With max_batch_size above 0, the batch dimension comes first and is not listed in dims."
    if pattern.startswith(_OTHER_SIZE):
        axis = int(pattern.removeprefix(_OTHER_SIZE))
        listed = [-1 if index == axis else size for index, size in enumerate(dims)][first_listed:]
        in_code, in_config = f"Return {name} with size {dims[axis]} on axis {axis}", f"`dims: {listed}`"
    else:
        rank = int(pattern.split()[0])
        sizes = [
            "batch" if index < first_listed else "any" if size < 0 else str(size) for index, size in enumerate(dims)
        ]
        in_code = f"Return {name} with {_dimensions(len(dims))}, of sizes ({', '.join(sizes)})"
        if rank == len(dims) - 1 and dims[0] in (-1, 1):
            in_code += "; if it lacks only the first, `array[None]` adds that"
        # Triton takes no empty dims.
        in_config = f"`dims: {[-1] * (rank - first_listed)}`" if rank > first_listed else ""
        if batched and rank == 1:  # It takes no scalars either, except as the items of a batch.
            in_config = "`dims: [1] reshape { shape: [] }`"
    advice = f"{in_code}. Or give it {in_config} in {file}." if in_config else f"{in_code}."
    return advice + (batch_note if batched else "")
