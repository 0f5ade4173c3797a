"""Accounts for every nanosecond of a request: what it was waiting for at each moment.

It walks back from the end. What held the request up at a moment is the call or the step that had last ended by then,
from its start. Whatever ran beside that could have been quicker to no effect.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate
from operator import itemgetter
from typing import Literal

from tensorhop_app.analysis.trace import Entity, Trace, TraceNode, waits_of
from tensorhop_app.structs.wire import Call

Phase = Literal[
    "queue",
    "batch_wait",
    "sequence_wait",
    "rate_limit",
    "frontend",
    "inputs",
    "own",
    "rest_of_batch",
    "bls",
    "copies",
    "outputs",
    "ensemble",
    "cache",
    "unseen",
    "shared_call",
    "refused",
]
_HOLDERS: dict[str | None, Phase] = {
    "sequence_slot": "sequence_wait",
    "response_cache": "cache",
    "rate_limiter": "rate_limit",
}
_MAX_DEPTH = 50
_TIMED_OUT = "Request timeout expired"  # Of the requests that Triton refuses, only such a one has been in the queue.
_START, _END = itemgetter(0), itemgetter(1)
# Witnesses note an end a little after what it sets off, and a wait that is shorter than this may be none.
_SLACK_NS = 1_000_000
# Says what the time from a start to an end was spent on.
_Account = Callable[[int, int], None]
_Piece = tuple[int, int, _Account]


class Stretch(Entity):
    start_ns: int
    end_ns: int
    model: str
    phase: Phase
    node: TraceNode | None
    call: Call | None = None  # that `node` was waiting for


def extent(node: TraceNode) -> tuple[int, int]:
    """From its arrival, where that is known, to its last response."""
    return (node.served.arrived_ns, node.served.end_ns) if node.served else (node.span.start_ns, node.span.end_ns)


def by_model_and_phase(stretches: Iterable[Stretch]) -> dict[tuple[str, str], int]:
    totals: dict[tuple[str, str], int] = defaultdict(int)
    for stretch in stretches:
        totals[stretch.model, stretch.phase] += stretch.end_ns - stretch.start_ns
    return totals


def _later(one: _Piece, other: _Piece) -> _Piece:
    return other if other[1] > one[1] else one


class _Index:
    """`pieces` can be what is waited for at any moment in them, and `awaited` only as a whole, by their end."""

    def __init__(self, pieces: list[_Piece], awaited: Sequence[_Piece] = ()) -> None:
        pieces = sorted([piece for piece in pieces if piece[0] < piece[1]], key=_START)
        self._starts = list(map(_START, pieces))
        self._latest = list(accumulate(pieces, _later))
        self._awaited = sorted([piece for piece in awaited if piece[0] < piece[1]], key=_END)

    def over(self, rest: _Account) -> _Account:
        """Gives time to the pieces, and what none of them covers to `rest`."""
        return partial(self._account, rest) if self._starts or self._awaited else rest

    def _last_before(self, at_ns: int) -> _Piece | None:
        begun, awaited = bisect_left(self._starts, at_ns), self._awaited
        found = self._latest[begun - 1] if begun else None
        for index in reversed(range(bisect_right(awaited, at_ns + _SLACK_NS, key=_END))):
            start_ns, end_ns, _ = awaited[index]
            if end_ns - at_ns < at_ns - start_ns:  # One that has just begun is not what has ended.
                return awaited[index] if found is None else _later(found, awaited[index])
        return found

    def _account(self, rest: _Account, start_ns: int, end_ns: int) -> None:
        while start_ns < end_ns and (piece := self._last_before(end_ns)) and piece[1] > start_ns:
            first_ns, last_ns, inner = piece
            if last_ns < end_ns:
                rest(last_ns, end_ns)
                end_ns = last_ns
            if first_ns < start_ns:
                first_ns = start_ns
            inner(first_ns, end_ns)
            end_ns = first_ns
        if start_ns < end_ns:
            rest(start_ns, end_ns)


def _layer(pieces: list[_Piece], rest: _Account, awaited: Sequence[_Piece] = ()) -> _Account:
    return _Index(pieces, awaited).over(rest) if pieces or awaited else rest


def _streams(node: TraceNode) -> bool:
    """What it sends can be waited for long before it ends."""
    return bool(node.config and node.config.decoupled) or node.span.responses > 1


def _held_until(call: Call, callees: list[TraceNode]) -> int | None:
    """When the caller last stopped waiting for it. None if it was always ready by the time that the caller asked."""
    if call.waits is None:
        return call.end_ns
    ended_ns = max((extent(callee)[1] for callee in callees), default=call.end_ns or 0)
    return next(
        (end_ns for start_ns, end_ns in reversed(call.waits) if min(end_ns, ended_ns) - start_ns > _SLACK_NS // 4), None
    )


def _held_in(node: TraceNode) -> Phase:
    config = node.config
    if config is None or 0 < node.held_ns <= 1500 * config.queue_delay_us:
        return "batch_wait"
    return _HOLDERS.get(config.holder, "batch_wait")


class Paths:
    """Unless it `descends`, all the time that a node waits for others is that node's `bls` or `ensemble`."""

    def __init__(self, trace: Trace, descends: bool = True) -> None:
        self._trace = trace
        self._descends = descends
        self._children: dict[TraceNode | None, list[TraceNode]] = defaultdict(list)
        for node in trace.observed:
            # The earlier spans of a rescheduled request stand under its last one.
            if node.parent is None or node.parent.served is None or node.served is not None:
                self._children[node.parent].append(node)
        self._accounts: dict[tuple[TraceNode, bool], _Account] = {}
        self._copies: dict[TraceNode, _Index] = {}
        self._found: list[Stretch] = []
        self._depth = 0

    def of_trace(self) -> list[Stretch]:
        trace = self._trace
        entries = [node for node in self._children[None] if node.span.call_id is None] or self._children[None]
        around = self._as(trace.model, "frontend" if entries[:1] and entries[0].served else "unseen", None)
        whole = self._steps(entries, around, len(entries) == 1)
        return self._run([(trace.start_ns, trace.end_ns, whole)])[0]

    def of_node(self, node: TraceNode) -> list[Stretch]:
        return self.of_nodes([node])[0]

    def of_nodes(self, nodes: list[TraceNode]) -> list[list[Stretch]]:
        return self._run([self._piece(node) for node in nodes])

    def _run(self, pieces: list[_Piece]) -> list[list[Stretch]]:
        found = []
        for start_ns, end_ns, account in pieces:
            account(start_ns, end_ns)
            found.append([stretch for stretch in reversed(self._found) if stretch.start_ns < stretch.end_ns])
            self._found.clear()
        # Accounts refer back to `self`, and in that cycle the trace would wait for the garbage collector.
        self._accounts.clear()
        return found

    def _as(self, model: str, phase: Phase, node: TraceNode | None, call: Call | None = None) -> _Account:
        found = self._found
        return lambda start_ns, end_ns: found.append(Stretch(start_ns, end_ns, model, phase, node, call))

    def _steps(self, steps: Sequence[TraceNode], rest: _Account, is_cut_short: bool) -> _Account:
        awaited = [self._piece(step) for step in steps if not (is_cut_short or _streams(step))]
        return _layer([self._piece(step) for step in steps if is_cut_short or _streams(step)], rest, awaited)

    def _piece(self, node: TraceNode) -> _Piece:
        return (*extent(node), partial(self._in_node, node))

    def _in_node(self, node: TraceNode, start_ns: int, end_ns: int) -> None:
        if self._depth >= _MAX_DEPTH:
            self._as(node.model, "unseen", node)(start_ns, end_ns)
            return
        # Its caller may have given up on it, or have wanted only the start of its stream.
        key = node, end_ns + _SLACK_NS < extent(node)[1] and not _streams(node)
        if key not in self._accounts:
            self._accounts[key] = self._account_of(*key)
        self._depth += 1
        self._accounts[key](start_ns, end_ns)
        self._depth -= 1

    def _account_of(self, node: TraceNode, is_cut_short: bool) -> _Account:
        served, model = node.served, node.model
        if served is not None and served.execution is None:
            phase: Phase = "ensemble" if served.has_steps else "cache" if served.cached else "queue"
            if served.refused and _TIMED_OUT not in (served.error or ""):
                phase = "refused"
            steps = self._children[node] if self._descends else ()
            gave_up = (served.cancelled or served.error is not None) and not any(step.span.error for step in steps)
            return self._steps(steps, self._as(model, phase, node), is_cut_short or gave_up or served.cancelled)
        body_start_ns, body_end_ns = node.body
        pieces = [(body_start_ns, body_end_ns, self._body_of(node, is_cut_short))]
        if served is not None:
            free_ns, held = served.start_ns - node.held_ns, _held_in(node)
            pieces += [
                (served.arrived_ns, free_ns, self._as(model, "queue", node)),
                (free_ns, served.start_ns, self._as(model, held, node)),
                (served.start_ns, body_start_ns, self._less_copies(node, "inputs")),
            ]
        return _layer(pieces, self._less_copies(node, "outputs"))

    def _body_of(self, node: TraceNode, is_cut_short: bool) -> _Account:
        span, waiting = node.span, self._as(node.model, "bls", node)
        callees: dict[str | None, list[TraceNode]] = defaultdict(list)
        for child in self._children[node]:
            callees[child.call.id if child.call else None].append(child)
        own: list[_Piece] = []
        awaited: list[_Piece] = []
        shared: list[_Piece] = []
        for call in span.calls:
            if not self._descends:
                (shared if call.shared else own).extend([(*wait, waiting) for wait in waits_of(call)])
            elif until_ns := _held_until(call, callees[call.id]):
                is_open = is_cut_short or call.responses > 1
                piece = call.start_ns, until_ns, self._call_of(node, call, callees[call.id])
                (shared if call.shared else own if is_open else awaited).append(piece)
        # A span that was kept only once something was amiss lacks the calls before that.
        own += [self._piece(child) if self._descends else (*extent(child), waiting) for child in callees[None]]
        others: list[_Piece] = []
        if span.batch is not None:
            others = [(*stretch, self._as(node.model, "rest_of_batch", node)) for stretch in span.batch.others]
            for start_ns, end_ns, callee in span.batch.calls:
                shared.append((start_ns, end_ns, self._as(callee, "shared_call", node) if self._descends else waiting))
        # With no word of its batch's calls, it cannot be said what a Python model's time was spent on.
        unknown = span.batch is None and span.batch_index and node.process is None and not node.is_compiled
        working = _layer(others, _layer(shared, self._less_copies(node, "unseen" if unknown else "own")))
        return _layer(own, working, awaited)

    def _call_of(self, caller: TraceNode, call: Call, callees: list[TraceNode]) -> _Account:
        if not callees:
            return self._as(call.model, "unseen", caller, call)
        pieces, first = [self._piece(callee) for callee in callees], callees[0]
        if first.served is not None:
            return _layer(pieces, self._less_copies(caller, "bls", callees, call))
        if first.ensemble is not None:
            return self._steps(callees, self._as(call.model, "unseen", caller, call), False)
        if first.config is not None and not first.config.decoupled:
            pieces.append((call.start_ns, first.span.idle_since_ns, self._as(first.model, "queue", first)))
        return _layer(pieces, self._less_copies(caller, "bls", callees, call))

    def _less_copies(
        self, node: TraceNode, phase: Phase, callees: Sequence[TraceNode] = (), call: Call | None = None
    ) -> _Account:
        account = self._as(node.model, phase, node, call)
        if not (self._trace.gpu and self._descends):
            return account
        copying = self._as(node.model, "copies", node)
        copies = self._trace.copies
        if node not in self._copies:
            self._copies[node] = _Index([(copy.start_ns, copy.end_ns, copying) for copy in copies.get(node, ())])
        if not callees:
            return self._copies[node].over(account)
        for_call = self._as(node.model, "copies", node, call)
        in_callees = [(copy.start_ns, copy.end_ns, for_call) for one in callees for copy in copies.get(one, ())]
        return self._copies[node].over(_layer(in_callees, account))
