"""Turns the counters that polls of Triton read into traffic. What it served before the first poll is not counted."""

from collections import Counter

from tensorhop_app.structs.wire import Snapshot, VersionStatistics
from tensorhop_app.totals import keys
from tensorhop_app.totals.sums import ByVersion

_MAX_URLS = 256
_Counters = dict[tuple[str, str], VersionStatistics]


class Statistics:
    def __init__(self) -> None:
        # By a collector's server or a watcher's URL, because a recording's servers share one intake.
        self._last: dict[str, tuple[_Counters, bool]] = {}
        self._watched: set[str] = set()

    def is_watched(self, server: str) -> bool:
        """Whether `--triton` has read its statistics. Those from its own collector would then count them again."""
        return server in self._watched

    def advance(self, snapshot: Snapshot, server: str) -> tuple[_Counters | None, _Counters, bool]:
        """By model and version: the counters of the poll before, if there was one, and of this.

        Then whether their difference is traffic, which it is not if either poll left the statistics out.
        """
        now = {
            (model, version): counters
            for model, one in snapshot.models.items()
            for version, counters in (
                one.versions or {"": VersionStatistics(one.requests, one.errors, one.queue_ns, one.batch_sizes)}
            ).items()
        }
        reader = snapshot.server or snapshot.url
        before, was_counted = self._last.pop(reader, (None, False))
        if not snapshot.server and server in self._last:
            # It takes over from the collector, whose last poll may be the later one of the two.
            before, was_counted = self._last.pop(server)
            now |= {key: old for key, old in before.items() if key in now and old.requests > now[key].requests}
        elif snapshot.just_started:
            before, was_counted = {}, True
        if len(self._last) < _MAX_URLS:
            self._last[reader] = now, snapshot.counted
            self._watched |= set() if snapshot.server else {server}
        return before, now, was_counted and snapshot.counted


def tally_statistics(before: _Counters, now: _Counters, versions: ByVersion) -> dict[str, int]:
    """Returns each model's new requests."""
    increases: Counter[str] = Counter()
    for (model, version), new in now.items():
        old, sums = before.get((model, version)), versions[version]
        if old is None or new.requests < old.requests:  # loaded, or restarted
            old = VersionStatistics()
        requests, errors = new.requests - old.requests, max(0, new.errors - old.errors)
        increases[model] += requests
        if requests:
            sums[keys.TritonRequests(model)].add(requests, errors)
            sums[keys.TritonQueue(model)].add(requests - errors, max(0, new.queue_ns - old.queue_ns))
        for size, executions in new.batch_sizes.items():
            if executions > old.batch_sizes.get(size, 0):
                sums[keys.TritonBatches(model, size)].add(executions - old.batch_sizes.get(size, 0), 0)
    return dict(+increases)
