"""Takes the tap's finished trees, gives them their copies, and looks at the requests that are still open."""

from __future__ import annotations

import functools
import time
from collections import Counter, deque
from typing import Any, Callable, Dict, Iterator, Optional

from tensorhop.collector.counter_increases import CounterIncreases
from tensorhop.collector.probe_rings import Reading, server_state, settled_ns
from tensorhop.collector.server_attribution import ServerAttribution
from tensorhop.common.server import has_gpu
from tensorhop.common.wire import MAX_TREE_SPANS
from tensorhop.probe import states
from tensorhop.tap.shared import EXECUTION, INPUT, Flag, Record, RequestSlot, Shared
from tensorhop.tap.trees import Request, Tree, read_tree

_SECOND_NS = 1_000_000_000
_COPIES_WAIT_NS, _COPIES_KEPT_NS, _COPIES_KEPT_AT_MOST_NS = 7 * _SECOND_NS, 2 * _SECOND_NS, 120 * _SECOND_NS
_MAX_WAITING, _MAX_TREES_AT_ONCE, _MAX_EARLY_RECORDS, _LISTED_OPEN = 10_000, 2000, 200_000, 100
_PAST_THE_QUEUE = Flag.EXECUTED | Flag.HAS_STEPS | Flag.ANSWERED
_QUIET_NS = 10 * _SECOND_NS  # No request counts as stuck before twice this time.

# Given a model and an instance, the line at which its stub stands.
HeldAt = Callable[[str, str], Optional[Dict[str, Any]]]


def _clock_offset_ns() -> int:
    """From Triton's monotonic clock to Unix time. The quickest reading is the least disturbed."""
    readings = [(time.monotonic_ns(), time.time_ns(), time.monotonic_ns()) for _ in range(5)]
    before, unix, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return unix - (before + after) // 2


class FinishedTrees:
    def __init__(self, shared: Shared, increases: CounterIncreases, held_at: HeldAt) -> None:
        self.probe = states.WAITING
        self.lost_copies = 0
        self.open_count = 0
        self.open: list[dict[str, Any]] = []
        self.waiting: dict[str, tuple[int, int]] = {}  # by model, the requests in its queue and their bytes
        self._latest: dict[str, Request] = {}  # by model
        self._shared = shared
        self._increases = increases
        self._held_at = held_at
        self._attribution = ServerAttribution()
        # An earlier collector may have read copies of requests that are still open.
        self._attribution.complete_since_ns = time.time_ns() if shared.header().collectors > 1 else 0
        self._waiting: deque[Tree] = deque()
        self._settled_ns = self._oldest_open_ns = 0
        # Records of long requests, read before they can be overwritten: by the latest, and whether they are whole.
        self._early: dict[int, tuple[list[Record], bool]] = {}

    def take(self, readings: list[Reading], closing: bool) -> Iterator[Tree]:
        offset_ns = 0
        for _ in range(_MAX_TREES_AT_ONCE):
            chain = len(self._waiting) < _MAX_WAITING and self._shared.take_notice()
            if not chain:
                break
            offset_ns = offset_ns or _clock_offset_ns()
            tree = read_tree(*self._read(chain), self._shared.name_of, offset_ns)
            if tree is None:
                self._increases.drop("buffer_full")
                continue
            if len(tree.requests) > MAX_TREE_SPANS:
                self._increases.drop("trace_limit", len(tree.requests) - MAX_TREE_SPANS)
                tree = Tree(tree.requests[:MAX_TREE_SPANS], False)
            self._waiting.append(tree)
            self._latest.update({request.model: request for request in tree.requests if request.executions})
        self._add_copies(readings)
        now_ns = time.time_ns()
        while self._waiting:
            # The probe records nothing for a request that is not sampled.
            measuring = self.probe is states.ON and bool(self._waiting[0].requests[0].weight)
            end_ns = self._waiting[0].end_ns if measuring else 0
            if measuring and self._settled_ns < end_ns and now_ns - end_ns < _COPIES_WAIT_NS and not closing:
                break
            tree = self._waiting.popleft()
            if measuring:
                self._attribution.attribute(tree)
                for request in tree.requests:
                    seen = self._attribution.complete_since_ns <= request.start_ns and end_ns <= self._settled_ns
                    request.probed = seen and not request.truncated
            yield tree
        wanted = [now_ns - _COPIES_KEPT_NS, *(tree.requests[0].arrived_ns for tree in self._waiting)]
        wanted += [self._oldest_open_ns] if self._oldest_open_ns else []
        before_ns = max(min(wanted) - _COPIES_KEPT_NS, now_ns - _COPIES_KEPT_AT_MOST_NS)
        self._attribution.expire(now_ns if closing else before_ns, self._increases.add_unattributed)

    def _read(self, chain: int) -> tuple[list[Record], bool]:
        """Goes on from where the chain was read to before, if it was."""
        records, whole, stop = self._shared.read_chain(chain, self._early)
        earlier, was_whole = self._early.pop(stop, ([], True))
        return records + earlier, whole and was_whole

    def _add_copies(self, readings: list[Reading]) -> None:
        self.probe = server_state(readings) if readings or has_gpu() else states.NO_GPU
        for reading in readings:
            for copy in reading.copies:
                self._attribution.add(copy, reading.stub)
        self._settled_ns = settled_ns(readings)
        self.lost_copies = max(self.lost_copies, sum(reading.lost for reading in readings))

    def waiting_spans(self) -> int:
        return sum(len(tree.requests) for tree in self._waiting)

    def look_at_open(self) -> None:
        nodes, now_ns = dict(self._shared.nodes()), time.monotonic_ns()
        oldest_first = sorted(nodes.items(), key=lambda item: item[1].arrived_ns)
        self._oldest_open_ns = oldest_first[0][1].arrived_ns + _clock_offset_ns() if nodes else 0
        old = [(index, node) for index, node in oldest_first if now_ns - node.arrived_ns > _SECOND_NS]
        unanswered = [node for _, node in old if not node.flags & Flag.ANSWERED]
        self.open_count = len(unanswered)
        # What is known of a tree that has ended is kept until its notice has surely been taken.
        header = self._shared.header()
        early = {} if header.notices_read == header.notices_written else dict(self._early)
        room = _MAX_EARLY_RECORDS - sum(len(records) for records, _ in early.values())
        for index, node in old:
            if node.root == index and node.chain and room > 0:
                records, whole = self._read(node.chain)
                early[node.chain] = (records, whole)
                room -= len(records)
        self._early = early
        self.open = [self._describe(node, nodes, now_ns) for node in unanswered[:_LISTED_OPEN]]
        queued = Counter(node.model for node in nodes.values() if not node.flags & _PAST_THE_QUEUE)
        self.waiting = {
            self._shared.name_of(model): (count, count * self._input_bytes(model, nodes))
            for model, count in queued.items()
        }
        held_at = functools.lru_cache(None)(self._held_at)
        for node, described in zip(unanswered, self.open):
            if described["quiet_ns"] >= _QUIET_NS and (run := next(self._early_records(node, nodes, EXECUTION), None)):
                described["held_at"] = held_at(described["model"], run[5])

    def _early_records(self, node: RequestSlot, nodes: dict[int, RequestSlot], kind: int) -> Iterator[Record]:
        records, _ = self._early.get(nodes.get(node.root, node).chain, ([], True))
        return (record for record in records if record[1] == node.id and record[3] == kind)

    def _input_bytes(self, model: int, nodes: dict[int, RequestSlot]) -> int:
        """Of one that is running or has run, since a step's inputs are seen only then."""
        running = next((node for node in nodes.values() if node.model == model and node.flags & Flag.EXECUTED), None)
        size = sum(record[4][2] for record in self._early_records(running, nodes, INPUT)) if running else 0
        latest = self._latest.get(self._shared.name_of(model))
        return size or sum(tensor.size for tensor in (latest.tensors if latest else ()) if tensor.role == "input")

    def _describe(self, node: RequestSlot, nodes: dict[int, RequestSlot], now_ns: int) -> dict[str, Any]:
        salt, parent = self._shared.header().salt, nodes.get(node.parent, node)
        running = node.flags & (Flag.EXECUTED | Flag.HAS_STEPS)
        return {
            "id": f"{node.id ^ salt:016x}",
            "parent_id": None if parent is node else f"{parent.id ^ salt:016x}",
            "model": self._shared.name_of(node.model),
            "state": "streaming" if node.responses else "running" if running else "queued",
            "age_ns": now_ns - node.arrived_ns,
            "quiet_ns": max(0, now_ns - node.active_ns),
            "responses": node.responses,
            "let_go": bool(node.flags & Flag.RELEASED and not node.factories),
        }
