"""Which of the open requests the model's code is working on. Where that is not clear, the work is the batch's.

Code can depend only on requests whose inputs it has read. So each thread or task owns the requests that it read
since it last built a response, and works on one alone only if it read no other.
"""

from __future__ import annotations

import threading
from contextvars import ContextVar
from time import time_ns
from typing import Any, Callable, Dict, Sequence
from weakref import ref

from tensorhop.common.facts import RESPONSE_BUILT
from tensorhop.stub.patch import Patch
from tensorhop.stub.tracked import TrackedExecute, TrackedRequest

_MAX_READS = 4096
_READ: ContextVar[tuple[TrackedRequest, ...]] = ContextVar("tensorhop_read", default=())
_BATCH: ContextVar[tuple[TrackedRequest, ...]] = ContextVar("tensorhop_batch", default=())
_THREADS: dict[int, threading.Thread] = threading._active  # type: ignore[attr-defined]

# Not a WeakKeyDictionary, which runs Python for every look-up and for the death of every key.
_WeakTable = Dict["ref[Any]", TrackedRequest]


def _current_thread() -> threading.Thread:
    """threading.current_thread() would list a library's own thread for good, as one that cannot be joined."""
    return _THREADS.get(threading.get_ident()) or threading.main_thread()


class Ownership:
    def __init__(self, make_patches: Callable[[Ownership], Sequence[Patch]]) -> None:
        """While the patches lie, inputs_read, response_built and thread_started are called."""
        self._patches = make_patches(self)
        self.open: dict[TrackedRequest, int] = {}  # with the id of each one's request
        self.tracking = False  # Only a tracked batch or stream needs it, and no other request pays for it.
        # Is told when this thread turns to one request alone, or with None away from it.
        self.on_turn: Callable[[TrackedRequest | None], None] | None = None
        self._busy_ns = self._busy_since_ns = 0
        self._by_request: dict[int, TrackedRequest] = {}
        self._by_tensor: _WeakTable = {}
        self.by_thread: _WeakTable = {}
        self.by_sender: _WeakTable = {}

    def start_tracking(self) -> None:
        self.tracking = True
        for patch in self._patches:
            patch.lay()

    def stop_tracking(self) -> None:
        if self.tracking:
            self.tracking = False
            for patch in self._patches:
                patch.lift()

    def opened(self, tracked: TrackedRequest, request: Any) -> None:
        if not self.open:
            self._busy_since_ns = tracked.execute.start_ns
        key = self.open[tracked] = id(request)
        self._by_request[key] = tracked

    def closed(self, tracked: TrackedRequest, now: int) -> bool:
        """False if another thread closed it first."""
        key = self.open.pop(tracked, None)
        if key is None:
            return False
        tracked.ended = True
        if not self.open:
            self._busy_ns += now - self._busy_since_ns
        taken = self._by_request.pop(key, tracked)
        if taken is not tracked:  # Its request is gone, and a later one has that address.
            self._by_request.setdefault(key, taken)
        return True

    def busy_ns(self) -> int:
        """For how long any request has been open."""
        return self._busy_ns + (time_ns() - self._busy_since_ns if self.open else 0)

    def of_request(self, request: Any) -> TrackedRequest | None:
        tracked = self._by_request.get(id(request))
        return tracked if tracked is not None and tracked.request() is request else None

    def sender_taken(self, tracked: TrackedRequest, sender: Any) -> None:
        key = ref(sender, self.by_sender.pop)
        if self.by_sender.setdefault(key, tracked) is tracked:
            tracked.senders = [held for held in tracked.senders if held() is not None] if tracked.senders else []
            tracked.senders.append(ref(sender))

    def enter(self, batch: Sequence[TrackedRequest]) -> None:
        """Called where execute runs, which for a coroutine is its own task."""
        _BATCH.set(tuple(batch))
        self._set_read((batch[0],) if len(batch) == 1 else ())

    def inputs_read(self, tensors: list[Any], request: Any) -> None:
        tracked = self._by_request.get(id(request))
        if tracked is None or tracked.request() is not request:
            return
        if tracked.execute.reads is not None:
            _note_read(tracked.execute, tracked.index)
        by_tensor = self._by_tensor
        for tensor in tensors:
            by_tensor[ref(tensor, by_tensor.pop)] = tracked
        read = _READ.get()
        if tracked not in read:
            for other in read:
                if not other.ended:
                    return self._set_read((other, tracked))
            self._set_read((tracked,))

    def response_built(self, *_: Any) -> None:
        batch = _BATCH.get()
        if len(batch) == 1 or not self.open:
            return
        if batch and batch[0].execute.reads is not None:
            _note_read(batch[0].execute, RESPONSE_BUILT)
        # After reading several, one response (often an error) says nothing about the others.
        if len(_READ.get()) == 1:
            self._set_read(())

    def thread_started(self, thread: threading.Thread) -> None:
        # A pool's worker is started for one job and then serves others.
        pooled = getattr(getattr(thread, "_target", None), "__module__", "") or ""
        read = _READ.get()
        if len(read) == 1 and not pooled.startswith(("concurrent.", "multiprocessing.")):
            self.by_thread[ref(thread, self.by_thread.pop)] = read[0]

    def response_sent(self, tracked: TrackedRequest) -> None:
        thread = ref(_current_thread())
        if self.by_thread.get(thread, tracked) is not tracked:
            del self.by_thread[thread]

    def current(self, tensors: Any = ()) -> tuple[TrackedRequest | None, bool]:
        """The request, and whether it only stands for its batch. `tensors` are those being worked on."""
        everyone = [*self.open]
        if len(everyone) <= 1:
            return (everyone[0] if everyone else None), False
        sources = {self._by_tensor.get(ref(tensor)) for tensor in tensors}
        evidence = (
            sources if len(sources) == 1 else (),
            _READ.get(),
            (self.by_thread.get(ref(_current_thread())),) if self.by_thread else (),
            _BATCH.get(),
            everyone,
        )
        for candidates in evidence:
            live = [tracked for tracked in candidates if tracked in self.open]
            if live:
                return live[0], len(live) > 1
        return None, False

    def _set_read(self, read: tuple[TrackedRequest, ...]) -> None:
        _READ.set(read)
        if self.on_turn is not None:
            # Tasks take turns on one thread at every await, unseen.
            self.on_turn(read[0] if len(read) == 1 and not read[0].execute.is_async else None)


def _note_read(execute: TrackedExecute, place: int) -> None:
    """Workers overlap, so only the thread of execute shows how a batch is gone through."""
    reads = execute.reads
    if reads is not None and threading.get_ident() == execute.thread and len(reads) < _MAX_READS:  # noqa: SIM102
        if not reads or reads[-1][1] != place:
            reads.append((time_ns(), place))
