"""Adds a tap's exact counts to the totals."""

from collections.abc import Callable

from tensorhop_app.model.tap import Rises
from tensorhop_app.totals import keys
from tensorhop_app.totals.sums import ByVersion


def tally_rises(rises: Rises, versions: ByVersion, version_of: Callable[[str], str]) -> None:
    for model, risen in rises.models.items():
        sums = versions[version_of(model)]
        sums[keys.Served(model)].add(risen.requests, risen.errors)
        sums[keys.Refused(model)].add(risen.refused, 0)
        if risen.cancelled:
            sums[keys.Cancelled(model)].add(risen.cancelled, 0)
        sums[keys.FromClients(model)].add(risen.from_clients, risen.client_errors)
        for size, executions in risen.batch_sizes.items():
            sums[keys.TritonBatches(model, size)].add(executions, 0)
        for kind, durations in (
            (keys.ServedLatency, risen.latency),
            (keys.ClientLatency, risen.client_latency),
            (keys.QueueTime, risen.queue),
            (keys.ComputeTime, risen.compute),
            (keys.FirstResponse, risen.first_response),
        ):
            for bucket, (count, total_ns) in durations.items():
                sums[kind(model, bucket)].add(count, total_ns)
    for caller, callee, calls in rises.calls:
        versions[version_of(caller)][keys.ServedCalls(caller, callee)].add(calls, 0)
    for reason, spans in rises.dropped.items():
        versions[""][keys.Dropped(reason)].add(spans, 0)
    for direction, (copies, size) in rises.unattributed.items():
        versions[""][keys.Unattributed(direction)].add(copies, size)
