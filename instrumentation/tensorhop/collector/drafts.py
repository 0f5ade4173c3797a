"""A span while it is being put together from a stub's facts. Addresses and fingerprints go no further than this."""

from __future__ import annotations

from typing import Any, Hashable, NamedTuple, Sequence

from tensorhop.collector.batch_turns import BatchTurns
from tensorhop.collector.copy_sites import CopySite
from tensorhop.collector.intervals import Interval
from tensorhop.collector.sameness import Sameness, Verdict
from tensorhop.common.facts import BUILDS, DLPACK_CUDA, FrameFacts, Preference, Raiser, TensorFacts
from tensorhop.probe.copies import CopyRecord
from tensorhop.tap.looks import Look

# The stub copies GPU outputs some time after execute, and longer after for large ones.
_OUTPUT_GRACE_NS = 100_000_000
_OUTPUT_GRACE_NS_PER_BYTE = 10


def device_name(place: Sequence[int]) -> str:
    return f"gpu:{place[1]}" if place[0] == DLPACK_CUDA else "cpu"


class TensorUse(NamedTuple):
    """Something that the model's code did with a tensor. With an `end_ns`, a helper copied it."""

    kind: str  # READS, BUILDS, "to_numpy" or "to_cupy"
    tensor: TensorFacts
    at_ns: int
    end_ns: int
    frames: tuple[FrameFacts, ...]

    @property
    def is_reported(self) -> bool:
        """As a note. The others only serve to link data."""
        return self.kind != "to_dlpack" and self.kind not in BUILDS


class PlacedCopy(NamedTuple):
    record: CopyRecord
    site: CopySite
    shared: bool


class BoundaryTensor:
    """A tensor as it entered or left the model."""

    sent_ns = 0
    count = 1
    verdict = Verdict()
    unchanged = False
    looks: tuple[Look, ...] = ()  # one for each tensor that it stands for, as far as they were looked at

    def __init__(self, facts: TensorFacts, role: str, at_ns: int, call: DraftCall | None = None) -> None:
        self.name, self.dtype, self.shape, self.bytes, place, self.address, self.fingerprint, self.mark = facts
        self.device = device_name(place)
        self.role = role
        self.at_ns = at_ns
        self.call = call

    @property
    def outgoing(self) -> bool:
        return self.role in ("output", "call_input")


class DraftCall:
    """One exec or async_exec."""

    end_ns = responses = 0
    error: str | None = None
    waits: list[Interval] | None = None  # of a stream, whose reader is free between responses
    outlasted_at: list[str] | None = None  # the lines at which code that did not wait for it stood

    def __init__(self, number: int, fields: dict[str, Any], is_async: bool, preference: Preference | None) -> None:
        self.number = number
        self.fields = fields  # those that are known when it starts, as they are sent
        self.is_async = is_async
        if preference is not None:
            fields["preferred_memory"], fields["preferred_line"] = preference


class DraftExecute:
    """One call of execute. With a size of 0, any number in a row that were not recorded."""

    next_start_ns = 0
    batch: BatchTurns | None = None  # of a batch in which a request is sampled, once execute has returned
    loop_ran: tuple[Interval, ...] = ()  # when its event loop ran code while an async_exec was under way

    def __init__(self, start_ns: int, idle_since_ns: int, size: int) -> None:
        self.start_ns = start_ns
        self.idle_since_ns = idle_since_ns
        self.size = size
        self.trace_ids: dict[int, str] = {}  # of its recorded requests, by their place in the batch
        self.spans: list[DraftSpan] = []  # only where there are copies to place
        self.awaited: list[tuple[int, str | None]] = []  # when its coroutine was seen to wait, and at which line


class DraftSpan:
    weight: float | None = None  # None: it only ran beside a recorded request; 0: a partial trace
    end_ns = responses = 0
    thread = 0  # that ended it
    error: str | None = None
    raisers: Sequence[Raiser] = ()
    truncated = probed = exported = False
    copies: list[dict[str, Any]] | None = None

    def __init__(self, execute: DraftExecute, index: int, edited: set[Hashable] | None = None) -> None:
        self.execute = execute
        self.index = index
        self.start_ns = execute.start_ns
        self.fields: dict[str, Any] = {}  # those that nothing here reads again, as they are sent
        self.tensors: list[BoundaryTensor] = []
        self.sameness = Sameness(set() if edited is None else edited)
        self.calls: dict[str, DraftCall] = {}
        self.uses: list[TensorUse] = []
        self.placed: list[PlacedCopy] = []

    def touches_gpu(self) -> bool:
        return any(seen.device != "cpu" for seen in self.tensors)

    def released_ns(self) -> int:
        """When the stub and the server must have finished with this span's outputs."""
        sizes = [seen.bytes for seen in self.tensors if seen.role == "output" and seen.device != "cpu"]
        if not sizes:
            return self.end_ns
        latest = self.end_ns + _OUTPUT_GRACE_NS + sum(sizes) * _OUTPUT_GRACE_NS_PER_BYTE
        following = self.execute.next_start_ns
        return following if self.end_ns < following < latest else latest
