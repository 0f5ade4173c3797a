"""What is wrong with a server's processes now: memory that grows with the requests, and stubs that are dead."""

from collections import Counter
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from tensorhop_app.structs.fields import HeldAt
from tensorhop_app.structs.machine import Death, HealthReading

Kind = Literal["private", "shared", "waiting"]
_MIB = 2**20
_LEAST_BYTES = {"private": 32 * _MIB, "shared": 16 * _MIB, "waiting": 32 * _MIB}
_LEAST_IN_THE_SERVER = 128 * _MIB  # whose many threads each fill a heap of their own
_LEAST_REQUESTS, _MAX_POINTS, _MAX_SERIES = 20, 64, 20_000
# A queue that fills in one go, as from a stream, shows no steady growth.
_FLOOD_REQUESTS, _FLOOD_BYTES = 100, 128 * _MIB


class Growth(Struct, frozen=True):
    model: str  # empty for tritonserver
    kind: Kind
    from_bytes: int
    to_bytes: int
    requests: int  # that were served meanwhile
    seconds: float
    free_bytes: int | None
    queued: int = 0
    kept: HeldAt | None = None
    is_slowing: bool = False


class FirstFailure(Struct, frozen=True):
    """The earliest request that failed because its stub was dead."""

    start_ns: int
    trace_id: str
    request_id: str


class Health(Struct, frozen=True, omit_defaults=True):
    growths: tuple[Growth, ...] = ()
    deaths: tuple[tuple[Death, FirstFailure | None], ...] = ()


class _Point(NamedTuple):
    requests: int
    at_ns: int
    peak_bytes: int  # so far, so that memory which is collected now and then grows only once


class _Series:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.points: list[_Point] = []

    def add(self, requests: int, at_ns: int, size: int) -> None:
        points = self.points
        peak = max(size, points[-1].peak_bytes) if points else size
        if points and points[-1].requests == requests:
            # The wait for the first request is no part of the time in which it grows, nor is a wait after the last.
            at_ns = at_ns if len(points) == 1 else points[-1].at_ns
            points.pop()
        points.append(_Point(requests, at_ns, peak))
        if len(points) > _MAX_POINTS:
            del points[1 : _MAX_POINTS // 2 : 2]

    def steady_growth(self, size: int, least_bytes: int) -> tuple[_Point, _Point, bool] | None:
        """The longest stretch up to now that grew in each of its thirds and still grows, and whether it is slowing."""
        last = self.points[-1]
        for start, first in enumerate(self.points[:-3]):
            grown, requests = last.peak_bytes - first.peak_bytes, last.requests - first.requests
            if grown < least_bytes or requests < _LEAST_REQUESTS or last.peak_bytes - size > grown / 4:
                return None
            counts, _, peaks = zip(*self.points[start:], strict=True)
            lately = max(_LEAST_REQUESTS / 2, requests / 10)
            *thirds, before = np.interp(
                [*np.linspace(first.requests, last.requests, 4), last.requests - lately], counts, peaks
            )
            is_well_seen = max(after - earlier for earlier, after in pairwise(counts)) <= requests / 2
            rises = np.diff(thirds)
            if is_well_seen and min(rises) >= 0.7 * grown / 3:
                is_slowing = all(later < 0.95 * earlier for earlier, later in pairwise(rises))
                return (first, last, is_slowing) if last.peak_bytes - before >= grown / requests * lately / 4 else None
        return None


class HealthWatch:
    def __init__(self) -> None:
        self._requests: Counter[str] = Counter()  # by model, and under "" for all
        self._series: dict[tuple[str, str, Kind], _Series] = {}
        self._growths: dict[tuple[str, str, Kind], Growth] = {}
        self._failures: dict[tuple[str, str], FirstFailure] = {}  # by model and instance
        self._dead: tuple[Death, ...] = ()

    def now(self) -> Health:
        deaths = tuple((death, self._failures.get((death.model, death.instance))) for death in self._dead)
        return Health(tuple(self._growths.values()), deaths)

    def served(self, model: str, requests: int) -> None:
        if model in self._requests or len(self._requests) < _MAX_SERIES:
            self._requests.update({model: requests, "": requests})

    def failed(self, model: str, instance: str, failure: FirstFailure) -> None:
        known = self._failures.get((model, instance))
        if (known is None and len(self._failures) < _MAX_SERIES) or (known and failure.start_ns < known.start_ns):
            self._failures[model, instance] = failure

    def read(self, reading: HealthReading, at_ns: int) -> None:
        """A process that has ended keeps its growth, which may be why it did."""
        for death in self._dead:
            if all(death.pid != other.pid for other in reading.dead):
                self._failures.pop((death.model, death.instance), None)
        self._dead = reading.dead
        for process in reading.processes:
            where = process.model, process.instance
            self._follow((*where, "private"), process.pid, at_ns, process.private_bytes, reading, kept=process.kept)
            self._follow((*where, "shared"), process.pid, at_ns, process.shared_bytes, reading, kept=process.kept)
        for key in [key for key in self._series if key[2] == "waiting" and key[0] not in reading.waiting]:
            del self._series[key]
            self._growths.pop(key, None)
        for model, (queued, size) in reading.waiting.items():
            self._follow((model, "", "waiting"), 0, at_ns, size, reading, queued)

    def _follow(
        self,
        key: tuple[str, str, Kind],
        pid: int,
        at_ns: int,
        size: int,
        reading: HealthReading,
        queued: int = 0,
        kept: HeldAt | None = None,
    ) -> None:
        model, _, kind = key
        series = self._series.get(key)
        if series is None or series.pid != pid:
            if series is None and len(self._series) >= _MAX_SERIES:
                return
            series = self._series[key] = _Series(pid)
        series.add(self._requests[model], at_ns, size)
        free = reading.free_shared_bytes if kind == "shared" else reading.free_bytes
        if stretch := series.steady_growth(size, _LEAST_BYTES[kind] if model else _LEAST_IN_THE_SERVER):
            first, last, is_slowing = stretch
            requests, seconds = last.requests - first.requests, (last.at_ns - first.at_ns) / 1e9
            self._growths[key] = Growth(
                model, kind, first.peak_bytes, size, requests, seconds, free, queued, kept, is_slowing
            )
        elif queued >= _FLOOD_REQUESTS and size >= _FLOOD_BYTES:
            self._growths[key] = Growth(model, kind, size, size, 0, 0, free, queued)
        else:
            self._growths.pop(key, None)
