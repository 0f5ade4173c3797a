"""Rate, errors, latency, host bytes and round trips over time: of one model, or of all requests from clients."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tensorhop_app.history.protocol import Origin
from tensorhop_app.structs import api
from tensorhop_app.totals import keys
from tensorhop_app.totals.counts import Counts
from tensorhop_app.totals.gathering import Choice
from tensorhop_app.totals.histogram import Histogram
from tensorhop_app.totals.totals import Part, joined
from tensorhop_app.views.changes import MAX_CHANGES, list_changes
from tensorhop_app.views.clients import UntappedClients
from tensorhop_app.views.window import Steps, Window, number

MAX_POINTS = 180
MAX_SERIES = 12
By = Literal["source", "version"]

_COUNTED = (keys.Requests, keys.TritonRequests, keys.Calls, keys.Copies, keys.RoundTrips, keys.Sampled)
_OF_A_MODEL = (*_COUNTED, keys.Served, keys.ServedLatency, keys.Latency)
_OF_CLIENTS = (*_COUNTED, keys.FromClients, keys.ClientLatency, keys.EntryLatency)
_Values = NDArray[np.float64]


class _Columns:
    """The totals of each step, by key."""

    def __init__(self, part: Part) -> None:
        self._part = part
        self._by_kind: defaultdict[type[keys.Key], list[tuple[Any, int]]] = defaultdict(list)
        for column, key in enumerate(part.keys):
            self._by_kind[type(key)].append((key, column))

    def of(self, *kinds: type[keys.Key]) -> list[tuple[Any, int]]:
        """Each key with its column."""
        return [found for kind in kinds for found in self._by_kind[kind]]

    def rows(self, kind: type[keys.Key]) -> list[tuple[Any, _Values, _Values]]:
        """Each key once, with its counts and its sums."""
        by_key = defaultdict(list)
        for key, column in self._by_kind[kind]:
            by_key[key].append(column)
        return [(key, *self.added(columns)) for key, columns in by_key.items()]

    def added(self, columns: Iterable[int]) -> tuple[_Values, _Values]:
        chosen = list(columns)
        return self._part.counts[:, chosen].sum(axis=1), self._part.sums[:, chosen].sum(axis=1)


def timeline_view(window: Window, model: str | None, by: By | None) -> api.Timeline:
    steps = window.steps(MAX_POINTS)
    models = window.reached_from(model) if model else None
    changes, changes_since = list_changes(window, models)
    groups = _groups(window, model, models, by)
    series, sampled = [], False
    for source, version, shown in groups[:MAX_SERIES]:
        origin = Origin((source,)) if source and not window.recording else window.origin
        # Calls are kept under their caller, and say how often a model that nobody else sees was called.
        choice = Choice(_OF_A_MODEL, (shown,), version, (keys.Calls,)) if shown else Choice(_OF_CLIENTS, None, version)
        columns = _Columns(joined(window.history.series(origin, steps.cuts_s, choice)))
        sampled |= bool(columns.of(keys.Sampled))
        series.append(_series(window, columns, steps, shown, source, version))
        series[-1].model = None if shown == model else shown
    # Where there are too many, those that changed something matter more than a fleet's restarts.
    telling_last = sorted(changes, key=lambda change: change.kind not in ("load", "seen"))
    return api.Timeline(
        since=window.since_s,
        until=window.until_s,
        step=steps.step_s,
        sampled=sampled,
        t=steps.times_s,
        series=series,
        series_left_out=len(groups) - len(series),
        changes=sorted(telling_last[-MAX_CHANGES:], key=lambda change: change.at),
        changes_left_out=max(0, len(changes) - MAX_CHANGES),
        changes_since=changes_since,
    )


def _groups(
    window: Window, model: str | None, models: set[str] | None, by: By | None
) -> list[tuple[str | None, str | None, str | None]]:
    """Each series' source, version and model. The latest come first."""
    if by == "source":
        sources = [source for source in window.sources if model is None or model in source.catalog.configs]
        in_order = sorted(sources, key=lambda source: (source.gone and -source.last_ns, source.name))
        return [(source.name, window.version, model) for source in in_order]
    if by != "version" or window.version is not None:
        return [(None, window.version, model)]
    parts = window.history.series(window.origin, window.between, Choice((keys.Failures,), models))
    revisions = {key.revision for part in parts for key in part.keys if isinstance(key, keys.Failures)}
    ran: dict[str, set[str]] = defaultdict(set)
    for load in window.history.first_loads(window.origin, window.between.until_s):
        if (models is None or load.model in models) and (load.revision in revisions or not revisions):
            ran[load.model].add(load.version)
    # Where only a callee has several versions, its caller's one would get the blame for them.
    changed = sorted(name for name, versions in ran.items() if len(versions) > 1)
    found: list[tuple[str, str | None]] = [(version, name) for name in changed for version in ran[name]]
    if not changed or not set(changed).isdisjoint([model] if model else window.totals.by_model(keys.EntryLatency)):
        found = [(version, model) for version in (ran[model] if model else set().union(*ran.values()))]
    return [(None, *one) for one in sorted(found, key=lambda one: (len(one[0]), one[0]), reverse=True)]


def _series(
    window: Window, columns: _Columns, steps: Steps, model: str | None, source: str | None, version: str | None
) -> api.Series:
    zero = np.zeros(len(steps.times_s))
    counts = Counts(columns.rows, zero, window.catalog.configs, bool(version))
    requests, errors = counts.requests.get(model, (zero, zero)) if model else _of_clients(columns, counts, window)
    copies = (column for key, column in columns.of(keys.Copies) if key.direction in ("h2d", "d2h"))
    return api.Series(
        source=source,
        version=version,
        requests=[number(count) for count in requests.tolist()],
        rate=(requests / steps.seconds).tolist(),
        errors=[number(count) for count in (zero if errors is None else errors).tolist()],
        latency_ns=_latency(columns, len(steps.times_s)),
        host_bytes=[round(size) for size in columns.added(copies)[1].tolist()],
        round_trips=[number(n) for n in columns.added(column for _, column in columns.of(keys.RoundTrips))[0].tolist()],
    )


def _of_clients(columns: _Columns, counts: Counts[_Values], window: Window) -> tuple[_Values, _Values]:
    """Without the tap, they are the requests that no caller or ensemble accounts for."""
    requests, errors = columns.added(column for _, column in columns.of(keys.FromClients))
    untapped, internal = counts.untapped_requests, dict(counts.untapped_calls_to)
    for ensemble in untapped.keys() & window.catalog.ensembles.keys():
        for step in window.catalog.configs[ensemble].steps:
            internal[step.model] = internal.get(step.model, 0) + untapped[ensemble][0]
    for model in untapped.keys() & UntappedClients(window).requests.keys() if untapped else ():
        served, failed = untapped[model]
        # A request and the call that made it can fall into neighbouring steps, so a later shortfall is taken back.
        so_far = np.cumsum(served - internal.get(model, 0))
        own = np.diff(np.maximum(np.minimum.accumulate(so_far[::-1])[::-1], 0), prepend=0)
        requests, errors = requests + own, errors + np.clip(own, 0, 0 if failed is None else failed)
    return requests, errors


def _latency(columns: _Columns, steps: int) -> list[api.Percentiles | None]:
    buckets = defaultdict(list)
    for key, column in columns.of(keys.ServedLatency, keys.ClientLatency, keys.Latency, keys.EntryLatency):
        if not getattr(key, "tapped", False):
            buckets[key.bucket].append(column)
    rows = [(bucket, *(values.tolist() for values in columns.added(own))) for bucket, own in buckets.items()]
    return [
        Histogram((bucket, counts[n], sums[n]) for bucket, counts, sums in rows).percentiles() for n in range(steps)
    ]
