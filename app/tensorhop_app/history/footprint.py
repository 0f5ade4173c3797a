"""How much memory a trace holds on to. It is estimated for every trace, so it must cost next to nothing."""

import msgspec

from tensorhop_app.analysis.trace import Trace
from tensorhop_app.model.wire import Config

# Fitted to what tracemalloc sees, and rounded up. Text takes less than this says.
_PER_TRACE, _PER_NODE, _PER_HOP, _PER_COPY = 700, 500, 200, 400
_PER_PACKED_BYTE = 5
_MAX_PROCESSES = 1000

_pack = msgspec.msgpack.Encoder().encode


def footprint(trace: Trace) -> int:
    """In bytes, without the configs, which many traces may share."""
    nodes = trace.nodes
    size = _PER_TRACE + _PER_NODE * len(nodes) + _PER_HOP * len(trace.hops)
    if trace.copies:
        size += _PER_COPY * sum(map(len, trace.copies.values()))
    return size + _size_of([(node.span, node.served) for node in nodes])


class Footprints:
    """Each batch brings a copy of its model's config. That counts towards the first trace that holds it."""

    def __init__(self) -> None:
        self._counted: dict[str, Config] = {}

    def of(self, trace: Trace) -> int:
        size = footprint(trace)
        for node in trace.nodes:
            process = node.process
            if process is not None and self._counted.get(process.id) is not process.config:
                if len(self._counted) >= _MAX_PROCESSES:
                    self._counted.clear()
                self._counted[process.id] = process.config
                size += _size_of(process)
        return size


def _size_of(decoded: object) -> int:
    try:
        return _PER_PACKED_BYTE * len(_pack(decoded))
    except OverflowError:  # JSON is slower, but has no limit on an integer.
        return _PER_PACKED_BYTE * len(msgspec.json.encode(decoded))
