"""Which revision of each model a server runs, and the totals by which revisions are compared."""

import hashlib
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.patterns import per_pattern
from tensorhop_app.analysis.trace import Trace, WorkTimes
from tensorhop_app.intake.shifts import ShiftWatch
from tensorhop_app.rules.regression import Profile
from tensorhop_app.structs.loads import OF_EXTRACT, Load
from tensorhop_app.structs.wire import Config
from tensorhop_app.totals import keys
from tensorhop_app.totals.histogram import Histogram, bucket_of
from tensorhop_app.totals.timeline import Timeline

MAX_RUNNING = 5000
_SECOND_NS = 1_000_000_000
# The instances of one load begin to report within this.
_ONE_LOAD_S = 30
_STILL_SERVED_NS = 5 * _SECOND_NS
_BUCKETS_IN_ONE = 2


@dataclass(slots=True)
class _Running:
    load: Load
    watch: ShiftWatch = field(default_factory=ShiftWatch)
    # While a shift is suspected, it is not known to which revision these belong.
    undecided: list[tuple[int, Profile]] = field(default_factory=list)
    # Since the last flush. This is kept for every span, so it is plain lists.
    last_ns: int = 0
    spans: int = 0
    failures: int = 0
    times_ns: list[int] = field(default_factory=list)
    host_bytes: list[int] = field(default_factory=list)


def extract_digest(config: Config | None) -> str:
    return OF_EXTRACT + hashlib.blake2b(msgspec.json.encode(config), digest_size=6).hexdigest()


class Revisions:
    def __init__(self, source: str, catalog: Catalog, timeline: Timeline, on_load: Callable[[Load], None]) -> None:
        self.heard_its_start = False  # so a model that appears has just been loaded
        self._source, self._catalog, self._timeline, self._on_load = source, catalog, timeline, on_load
        self._running: dict[tuple[str, str], _Running] = {}
        self._served_ns: dict[str, dict[str, int]] = {}

    def loaded(self, model: str, version: str, config: str, code: str, at_ns: int, just_now: bool) -> _Running:
        load = Load(at_ns // _SECOND_NS, self._source, model, version, config, code, "load" if just_now else "seen")
        old = self._running.get((model, version))
        if old is not None:
            same = (old.load.config, old.load.code) == (config, code)
            if same and (not just_now or load.at_s - old.load.at_s < _ONE_LOAD_S):
                return old
            self._flush(old)
        elif len(self._running) >= MAX_RUNNING:
            self._flush(self._running.pop(next(iter(self._running))))
        self._on_load(load)
        running = self._running[model, version] = _Running(load)
        return running

    def polled(self, model: str, version: str, config: str, at_ns: int, appeared: bool) -> None:
        """Notes the revision of a model without the mixin, as a poll of Triton found it."""
        old = self._running.get((model, version))
        if old is None or old.load.config != config or appeared:
            edited = old is not None and old.load.config[:1] == config[:1]
            self.loaded(model, version, config, "", at_ns, appeared or edited)

    def reconfigured(self, model: str) -> None:
        """If only a tap tells of its config, its next request begins a revision."""
        for key, running in list(self._running.items()):
            if (
                key[0] == model
                and running.load.config.startswith(OF_EXTRACT)
                and model not in self._catalog.instrumented
            ):
                self._flush(self._running.pop(key))

    def served(self, model: str, version: str, now_ns: int) -> None:
        if model in self._served_ns or len(self._served_ns) < MAX_RUNNING:
            self._served_ns.setdefault(model, {})[version] = now_ns

    def only_version(self, model: str, now_ns: int) -> str:
        """The version to which a tap's counts for this model belong.

        A tap counts by model, so that is known only while its recorded requests show one version.
        """
        seen = self._served_ns.get(model, {})
        if len(seen) > 1:
            latest_ns = max(seen.values())
            seen = {v: at_ns for v, at_ns in seen.items() if at_ns == latest_ns or now_ns - at_ns < _STILL_SERVED_NS}
            self._served_ns[model] = seen
        return next(iter(seen)) if len(seen) == 1 else ""

    def tally(self, trace: Trace, work_times: WorkTimes, at_ns: int) -> None:
        for place, key, failed, host_bytes in _spans_of(trace) if trace.weight else ():
            node = trace.nodes[place]
            span, running = node.span, self._running.get(key)
            if running is None:
                running = self.loaded(*key, extract_digest(node.config), "", at_ns, self.heard_its_start)
            running.last_ns = at_ns
            running.spans += 1
            if failed:
                running.failures += not span.cancelled and not any(call.error for call in span.calls)
                continue
            if (work_ns := work_times.get(node)) is not None:
                # A stream lasts as long as it likes.
                running.times_ns.append(work_ns // span.responses if span.responses > 1 else work_ns)
            if host_bytes is not None:
                running.host_bytes.append(host_bytes)

    def flush(self, closing: bool) -> None:
        for running in self._running.values():
            self._flush(running, closing)

    def _flush(self, running: _Running, is_over: bool = True) -> None:
        if running.spans:
            self._watch(running)
        if running.undecided and (is_over or not running.watch.suspects):
            load = running.load
            for at_ns, profile in running.undecided:
                sums = self._timeline.at(at_ns)[load.version]
                sums[keys.Failures(load.model, load.revision)].add(profile.spans, profile.failures)
                for kind, histogram in ((keys.Work, profile.time_ns), (keys.HostBytes, profile.host_bytes)):
                    for bucket, count, total in histogram.rows():
                        sums[kind(load.model, bucket, load.revision)].add(count, total)
            running.undecided.clear()

    def _watch(self, running: _Running) -> None:
        profile = Profile(running.spans, running.failures, _histogram(running.times_ns), _histogram(running.host_bytes))
        running.spans, running.failures, running.times_ns, running.host_bytes = 0, 0, [], []
        running.undecided.append((running.last_ns, profile))
        at_s = running.last_ns // _SECOND_NS
        if (shift_s := running.watch.add(profile, at_s)) != running.load.shift_s:
            event = "shift" if shift_s else "recovery"
            running.load = running.load._replace(at_s=shift_s or at_s, event=event, shift_s=shift_s)
            self._on_load(running.load)


@per_pattern
def _spans_of(trace: Trace) -> list[tuple[int, tuple[str, str], bool, int | None]]:
    """For each node that ran: its index, its model and version, whether it failed, and its measured host bytes."""
    found = []
    for place, node in enumerate(trace.observed):
        served, span = node.served, node.span
        if node.ran:
            failed = span.error is not None or (served is not None and served.error is not None)
            # Without the tap, only some of tritonserver's copies find their request, which would look like a change.
            copies = [copy for copy in span.copies if served is not None or copy.by != "server"]
            size = sum([copy.bytes for copy in copies if copy.direction in ("h2d", "d2h")])
            found.append((place, (node.model, node.version), failed, size if span.probed else None))
    return found


def _histogram(values: list[int]) -> Histogram:
    histogram, values, start = Histogram(), sorted(values), 0
    while start < len(values):
        bucket = _bucket_of(values[start])
        end = bisect_right(values, bucket, start, key=_bucket_of)
        histogram.add(bucket, end - start, sum(values[start:end]))
        start = end
    return histogram


def _bucket_of(value: int) -> int:
    return bucket_of(value) // _BUCKETS_IN_ONE
