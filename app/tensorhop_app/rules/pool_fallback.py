"""A GPU tensor arrives on the CPU although nothing asked for that: Triton's CUDA memory pool was full."""

from collections.abc import Iterator

from tensorhop_app.analysis.trace import Trace
from tensorhop_app.rules import words
from tensorhop_app.rules.base import MIB, Facts, Finding, Group, Occurrence

_DEFAULT_POOL = 64 * MIB
# A tensor is in the pool as an output and again as an input, and several requests are under way.
_TENSORS_IN_POOL = 8


def observe(trace: Trace) -> Iterator[Occurrence]:
    for hop in trace.fallbacks:
        variant = (hop.sender.model, hop.sent.device.removeprefix("gpu:"))
        yield Occurrence(hop.receiver, hop.received.name, variant=variant, amount=hop.received.bytes)


def explain(group: Group, facts: Facts) -> Finding | None:
    sender, gpu = group.variant
    largest = group.measures["amount"].quantile(1.0)
    pool = 1 << (max(_TENSORS_IN_POOL * (largest or 0), 4 * _DEFAULT_POOL) - 1).bit_length()
    how_often = "always" if (group.share or 0) > 0.99 else "at times"
    return Finding(
        "critical",
        f"{group.tensor} ({words.size(largest)}) leaves {sender} on the GPU but {how_often} reaches {group.model} on "
        "the CPU, because Triton's CUDA memory pool is full. The copy can fail while the request still succeeds, so "
        "results may be wrong.",
        f"Start tritonserver with a larger pool; the default is 64 MiB. This is {words.size(pool)}, room for at least "
        f"{_TENSORS_IN_POOL} such tensors. If yours is that large already, double it.\n"
        f"    --cuda-memory-pool-byte-size={gpu}:{pool}",
        cause="pool_fallback",
    )
