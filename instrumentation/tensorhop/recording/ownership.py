"""Which of the open requests the model's code is working on. Where that is not clear, the work is the batch's.

Code can depend only on requests whose inputs it has read. So each thread or task owns the requests that it read
since it last built a response, and works on one alone only if it read no other.

shortcut/ownership.c applies the same rules to the same tables.
"""

from __future__ import annotations

import threading
import time
import weakref
from contextvars import ContextVar
from typing import Any, Callable, Dict

from tensorhop.spans.span import Span

_MAX_TURNS = 64
READ: ContextVar[tuple[Span, ...]] = ContextVar("tensorhop_read", default=())
BATCH: ContextVar[tuple[Span, ...]] = ContextVar("tensorhop_batch", default=())
THREADS: dict[int, threading.Thread] = threading._active  # type: ignore[attr-defined]

# Not a WeakKeyDictionary, which runs Python for every look-up and for the death of every key.
_WeakTable = Dict["weakref.ref[Any]", Span]


def _note_owner(table: _WeakTable, key: Any, span: Span) -> None:
    table[weakref.ref(key, table.pop)] = span


def _current_thread() -> threading.Thread:
    """threading.current_thread() would list a library's own thread for good, as one that cannot be joined."""
    return THREADS.get(threading.get_ident()) or threading.main_thread()


class Ownership:
    def __init__(self, install_hooks: Callable[[Ownership], None]) -> None:
        """`install_hooks` sees to it that inputs_read, response_built and thread_started are called from then on."""
        self._install_hooks = install_hooks
        self.open: dict[Span, int] = {}  # with the id of each one's request
        self.recorded: set[Span] = set()  # of those
        self.tracking = False  # turned on by the first batch or decoupled request; other models pay nothing
        self._busy_ns = self.busy_since_ns = 0
        self.by_request: dict[int, Span] = {}
        self.by_tensor: _WeakTable = {}
        self.by_thread: _WeakTable = {}
        self.by_sender: _WeakTable = {}

    def start_tracking(self) -> None:
        self.tracking = True
        self._install_hooks(self)

    def opened(self, span: Span, request: Any) -> None:
        if not self.open:
            self.busy_since_ns = span.start_ns
        self.open[span] = id(request)
        self.by_request[id(request)] = span

    def recording_began(self, span: Span) -> None:
        self.recorded.add(span)
        if span not in self.open:  # Asked second, since another thread may close it at any point.
            self.recorded.discard(span)

    def closed(self, span: Span) -> bool:
        """False if another thread closed it first."""
        key = self.open.pop(span, None)
        if key is None:
            return False
        self.recorded.discard(span)
        if not self.open:
            self._busy_ns += max(0, time.time_ns() - self.busy_since_ns)
        taken = self.by_request.pop(key, span)
        if taken is not span:  # Its request is gone, and a later one has that address.
            self.by_request.setdefault(key, taken)
        return True

    def busy_ns(self) -> int:
        """For how long any request has been open."""
        return self._busy_ns + (max(0, time.time_ns() - self.busy_since_ns) if self.open else 0)

    def span_of(self, request: Any) -> Span | None:
        span = self.by_request.get(id(request))
        return span if span is not None and span.request() is request else None

    def sender_taken(self, span: Span, sender: Any) -> None:
        if self.span_of_sender(sender) is None:
            _note_owner(self.by_sender, sender, span)
            span.senders = [*(held for held in span.senders or () if held() is not None), weakref.ref(sender)]

    def span_of_sender(self, sender: Any) -> Span | None:
        return self.by_sender.get(weakref.ref(sender))

    def enter(self, spans: list[Span]) -> None:
        """Called where execute runs, which for a coroutine is its own task."""
        BATCH.set(tuple(spans))
        self._set_read((spans[0],) if len(spans) == 1 else ())

    def inputs_read(self, request: Any, tensors: list[Any]) -> None:
        span = self.span_of(request)
        if span is None:
            return
        if span.execution.batch is not None:
            span.execution.batch.note(span.index)
        for tensor in tensors:
            _note_owner(self.by_tensor, tensor, span)
        read = tuple(other for other in READ.get() if other in self.open)
        if span not in read:
            self._set_read((*read[:1], span))

    def response_built(self) -> None:
        batch = BATCH.get()
        if batch and batch[0].execution.batch is not None:
            batch[0].execution.batch.note()
        # After reading several, one response (often an error) says nothing about the others.
        if len(READ.get()) == 1 and len(batch) != 1:
            self._set_read(())

    def thread_started(self, thread: threading.Thread) -> None:
        # A pool's worker is started for one job and then serves others.
        pooled = getattr(getattr(thread, "_target", None), "__module__", "") or ""
        read = READ.get()
        if len(read) == 1 and not pooled.startswith(("concurrent.", "multiprocessing.")):
            _note_owner(self.by_thread, thread, read[0])

    def response_sent(self, span: Span) -> None:
        if self.by_thread:
            thread = weakref.ref(_current_thread())
            if self.by_thread.get(thread, span) is not span:
                del self.by_thread[thread]

    def current(self, tensors: Any = ()) -> tuple[Span | None, bool]:
        """The span, and whether it only stands for its batch. `tensors` are those being worked on."""
        spans = [*self.open]
        if len(spans) <= 1:
            return (spans[0] if spans else None), False
        sources = {self.by_tensor.get(weakref.ref(tensor)) for tensor in tensors}
        evidence = (
            sources if len(sources) == 1 else (),
            READ.get(),
            (self.by_thread.get(weakref.ref(_current_thread())),),
            BATCH.get(),
            spans,
        )
        for candidates in evidence:
            live = [span for span in candidates if span in self.open]
            if live:
                return live[0], len(live) > 1
        return None, False

    def _set_read(self, read: tuple[Span, ...]) -> None:
        """Also notes each thread's turns on a request, by which the probe's copies are placed later."""
        previous, now, thread = READ.get(), time.time_ns(), threading.get_ident()
        READ.set(read)
        if len(previous) == 1 and previous[0].turns and previous[0].turns[-1][0] == thread:
            previous[0].turns[-1][2] = previous[0].turns[-1][2] or now
        # Tasks take turns on one thread at every await, unseen.
        if len(read) == 1 and not read[0].execution.is_async and len(read[0].turns) < _MAX_TURNS:
            read[0].turns += ([thread, now, 0],)
