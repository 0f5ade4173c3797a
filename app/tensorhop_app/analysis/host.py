"""Data that a node holds, and what is known of the downloads that it comes from."""

from collections.abc import Mapping
from typing import NamedTuple

from tensorhop.common.wire import SCALAR_BYTES
from tensorhop_app.analysis.trace import Copy, Download, Entity, Hop, TraceNode
from tensorhop_app.structs.fields import CERTAINTIES, Certainty
from tensorhop_app.structs.wire import Link, Tensor

INCOMING = ("input", "call_output")
# Bounds each search, so that a span of many calls costs linear time.
_RECENT = 64


class Lineage(NamedTuple):
    """How host data descends from one download."""

    download: Download
    certainty: Certainty = "observed"
    steers: bool = False
    ways: tuple[str, ...] = ()
    hops: tuple[Hop, ...] = ()
    cpu_step: bool = False  # computed by a model that did no GPU work
    arrived: Certainty = "observed"  # its certainty after the last edge

    def through(self, link: Link) -> "Lineage":
        """It is as certain as its weakest link."""
        certainty = max(self.certainty, link.certainty, key=CERTAINTIES.index)
        return self._replace(certainty=certainty, steers=self.steers or link.steers, ways=(*self.ways, link.way))

    def observed_if(self, observed: bool) -> "Lineage":
        return self._replace(certainty="observed") if observed else self


class HostData(Entity):
    flow: int
    bytes: int | None
    tensor: Tensor | None = None
    lineages: tuple[Lineage, ...] = ()
    used: bool = False


def is_scalar(size: int | None) -> bool:
    return size is not None and size <= SCALAR_BYTES


def weight(data: HostData) -> tuple[bool, int]:
    return bool(data.lineages), data.bytes or 0


def best_first(lineages: list[Lineage]) -> tuple[Lineage, ...]:
    """One for each download. The first is the one that a round trip is named after."""
    if len(lineages) < 2:
        return tuple(lineages)
    ranked = sorted(lineages, key=lambda one: (one.certainty == "possible", one.steers, -(one.download.bytes or 0)))
    best: dict[Download, Lineage] = {}
    for lineage in ranked:
        best.setdefault(lineage.download, lineage)
    return tuple(best.values())[:_RECENT]


def unexcluded(held: list[HostData]) -> tuple[Lineage, ...]:
    """Where nothing says what a piece of data comes from, it may come from any of these."""
    recent = held[: -_RECENT - 1 : -1]
    return best_first([lineage._replace(certainty="possible") for data in recent for lineage in data.lineages])


def is_surely(upload: Copy, source: HostData) -> bool:
    """An upload is matched to a tensor by a helper, by content if the sizes are equal, and otherwise by address.

    Only an input is sure to be alive at that address.
    """
    tensor = source.tensor
    by_content = tensor is not None and tensor.role in INCOMING and tensor.bytes == upload.bytes
    return upload.measured is None or by_content or (tensor is not None and tensor.role == "input")


def is_constant(upload: Copy, data_varied: bool, host: list[HostData]) -> bool:
    """Whether an upload is the same on every request, and so owes nothing to this one."""
    if upload.source is not None or upload.measured is None or not upload.measured.repeat:
        return False
    if upload.links is not None and any(link.certainty != "possible" for link in upload.links):
        return False
    # When clients repeat a request, as load generators do, everything repeats. Then only the source can tell.
    return data_varied or (not host if upload.links is None else not upload.links)


def is_mid_compute(node: TraceNode, hops: Mapping[tuple[TraceNode, int], Hop]) -> bool:
    """A compiled graph that was handed every input on the GPU has nothing else to upload than what it downloaded."""
    inputs = [hops.get((node, index)) for index, tensor in enumerate(node.span.tensors) if tensor.role == "input"]
    on_gpu = all(hop is not None and hop.sent.device != "cpu" for hop in inputs)
    return node.config is not None and not node.config.is_python and bool(inputs) and on_gpu


def after_step_without_gpu(lineage: Lineage, node: TraceNode) -> Lineage:
    """`node` gives an output on the CPU, and was not seen to use a GPU."""
    download, span = lineage.download, node.span
    if node.process is not None and node.process.has_children:
        return lineage
    if any(seen.role == "call_output" and seen.device != "cpu" for seen in span.tensors):
        return lineage
    arrival = lineage.hops[-1] if lineage.hops else download.hop
    by_input = arrival is not None and arrival.receiver is node and arrival.call is None
    by_input |= arrival is None and download.copy is not None and download.copy.by == "server"  # a client's
    # Such a step makes its outputs of its inputs, unless its source says otherwise.
    no_gpu = "probe" in node.witnesses or (node.config is not None and node.config.kind == "CPU")
    if by_input and no_gpu and not span.calls and not lineage.steers:
        lineage = lineage._replace(certainty=lineage.arrived)
    its_own = download.cause == "forced_cpu_input" or (download.hop is None and not node.on_gpu)
    return lineage._replace(cpu_step=lineage.cpu_step or (download.node is node and its_own))


def like(tensor: Tensor, candidates: list[HostData]) -> HostData | None:
    for data in candidates[: -_RECENT - 1 : -1]:
        if data.bytes == tensor.bytes and (data.tensor is None or data.tensor.shape == tensor.shape):
            return data
    return None
