"""Adds a tap's exact counts to the totals."""

from collections.abc import Callable

from tensorhop_app.structs.tap import CounterIncreases
from tensorhop_app.totals import keys
from tensorhop_app.totals.sums import ByVersion


def tally_tap_counters(increases: CounterIncreases, versions: ByVersion, version_of: Callable[[str], str]) -> None:
    for model, increase in increases.models.items():
        sums = versions[version_of(model)]
        sums[keys.Served(model)].add(increase.requests, increase.errors)
        sums[keys.Refused(model)].add(increase.refused, 0)
        if increase.cancelled:
            sums[keys.Cancelled(model)].add(increase.cancelled, 0)
        sums[keys.FromClients(model)].add(increase.from_clients, increase.client_errors)
        for size, executions in increase.batch_sizes.items():
            sums[keys.TritonBatches(model, size)].add(executions, increase.batch_ns.get(size, 0))
        for kind, durations in (
            (keys.ServedLatency, increase.latency),
            (keys.ClientLatency, increase.client_latency),
            (keys.QueueTime, increase.queue),
            (keys.ComputeTime, increase.compute),
            (keys.FirstResponse, increase.first_response),
        ):
            for bucket, (count, total_ns) in durations.items():
                sums[kind(model, bucket)].add(count, total_ns)
    for caller, callee, calls in increases.calls:
        versions[version_of(caller)][keys.ServedCalls(caller, callee)].add(calls, 0)
    for reason, spans in increases.dropped.items():
        versions[""][keys.Dropped(reason)].add(spans, 0)
    for direction, (copies, size) in increases.unattributed.items():
        versions[""][keys.Unattributed(direction)].add(copies, size)
