"""A request that is taken for one of a pattern gives the same answers as one that was analysed by itself."""

from collections.abc import Callable
from typing import Any

import pytest

from tensorhop_app.analysis import patterns
from tensorhop_app.structs.wire import BadBatch
from tensorhop_app.totals import keys
from tensorhop_app.totals.key_table import KeyTable
from tensorhop_app.totals.sheet import Sheet
from tensorhop_app.totals.sums import Total, by_version
from tensorhop_app.totals.timeline import Timeline
from tests.support.batches import MS, START_NS, Clock, Stub, call, copy, span, tensor, traces_of
from tests.support.gpu_traffic import MIB_4
from tests.support.hub import Hub, Scope
from tests.support.patterns import CheckedPatterns

ON = {"state": "on"}


def requests(count: int, vary: Callable[[int], dict[str, Any]] = lambda _: {}) -> list[bytes]:
    """A round trip through `callee`, whose download tritonserver makes. No two requests take the same time."""
    caller, callee = Stub("caller", kind="GPU"), Stub("callee", kind="GPU")
    outers, inners, downloads = [], [], []
    for n in range(count):
        at, more = 100 * n, vary(n)
        bls = call("callee", at + 1, at + 9 + n, line="caller/1/model.py:12")
        outers.append(span(at, at + 10 + n, [tensor("X", "call_input", "gpu:0", at + 1, call=0)], [bls], **more))
        upload = copy("h2d", MIB_4, at + 5 + n / 2, source=0, line="callee/1/model.py:7") | {"duration_ns": 10**n}
        own = {"parent": outers[-1], "call": bls, "copies": [upload], "probed": True}
        inners.append(span(at + 4, at + 8 + n, [tensor("X", "input", "cpu", at + 4)], **own))
        downloads.append(copy("d2h", MIB_4, at + 2 + n / 10, "server") | {"duration_ns": 999 * n})
    sent = [caller.batch(server_reports=[{"probe": ON, "settled_ns": START_NS}])]
    for outer, inner in zip(outers, inners, strict=True):
        sent += [callee.batch(inner), caller.batch(outer)]
    # Every request waits for this.
    return [*sent, caller.batch(server_reports=[{"probe": ON, "settled_ns": 2**62, "copies": downloads}])]


def served(sent: list[bytes]) -> tuple[Hub, list[Any]]:
    """With the answers, and what a listener such as OTLP's renders once all have passed."""
    renders: list[Callable[[], Any]] = []
    hub = Hub(clock=(clock := Clock()), on_trace=lambda render, _: renders.append(render))
    hub._patterns = CheckedPatterns()
    for batch in sent:
        clock.now_ns += 60 * MS
        hub.ingest(batch)
        hub.tick()
    hub.close()
    reads = [read(Scope()) for read in (hub.graph, hub.findings, hub.summary, hub.timeline)]
    return hub, [*reads, hub.latency(Scope(), "caller"), traces_of(hub), [render() for render in renders]]


def uses(hub: Hub) -> int:
    return hub._patterns._uses.total()  # type: ignore[attr-defined]


@pytest.mark.parametrize(
    "vary",
    [
        lambda n: {},
        lambda n: {"weight": n % 3, "batch_size": 1 + n % 2, "request_id": str(n)},
        lambda n: {"error": "failed"} if n % 2 else {},
    ],
)
def test_the_answers_are_those_without_patterns(
    monkeypatch: pytest.MonkeyPatch, vary: Callable[[int], dict[str, Any]]
) -> None:
    sent = requests(8, vary)
    hub, answers = served(sent)
    assert uses(hub) and hub.status(Scope())["dropped"] == {}
    assert all([own["evidence"] for own in trace["spans"][1]["copies"]] == ["measured"] * 2 for trace in answers[-1])
    monkeypatch.setattr(patterns, "MAX_BYTES", 0)
    hub, plain = served(sent)
    assert not uses(hub) and answers == plain


@pytest.mark.parametrize(
    ("fault", "place"),
    [
        ({"end_ns": 0}, r"`\$.spans\[1\].end_ns`"),
        ({"batch_index": 1}, r"`\$.spans\[1\].batch_index`"),
        ({"tensors": [tensor("X", "input", same_as=0)]}, r"`\$.spans\[1\].tensors\[0\].same_as`"),
        ({"tensors": [tensor("X", "input") | {"at_ns": -1}]}, r"`\$.spans\[1\].tensors\[0\].at_ns`"),
    ],
)
def test_a_span_like_a_patterns_is_still_checked(fault: dict[str, Any], place: str) -> None:
    stub = Stub("model")
    hub, _ = served([*requests(1), *(stub.batch(span(0, 1, [tensor("X", "input")])) for _ in range(3))])
    good = span(0, 1, [tensor("X", "input")])
    with pytest.raises(BadBatch, match=place):
        hub.ingest(stub.batch(good, good | fault))
    hub.close()
    assert uses(hub) and len(traces_of(hub, model="model")) == 3


def test_rows_add_up_to_the_same_as_arrays() -> None:
    durations = [("1", keys.Latency, "a", ()), ("2", keys.Latency, "b", (True,))]
    sheet = Sheet(by_version(), durations, [("2", keys.OwnTime("b"))], [("1", keys.Batches("a", 1))])
    sheet.alike["1"][keys.OwnTime("a")].add(1, 5)
    timeline = Timeline(KeyTable())
    # The first second's keys are all new to the table, the second's are known, and the third has one new bucket.
    for second, longest_ns in enumerate([10**6, 10**6, 10**7]):
        expected = by_version()
        for weight, duration_ns in [(1, 1000), (2.5, 1001), (1, 0), (4, longest_ns)] * 4:
            row: list[float] = [duration_ns, duration_ns + 1, 7, weight == 1]
            timeline.add_row(second * 10**9, sheet, row, weight)
            sheet.add_up([weight], row, expected)
        period = timeline.periods()[second]
        cells = zip(period.versions, period.numbers, period.counts, period.sums, strict=True)
        found = {(period.version_names[v], timeline.table.keys[n]): Total(*cell) for v, n, *cell in cells}
        assert found == {(version, key): cell for version, sums in expected.items() for key, cell in sums.items()}
