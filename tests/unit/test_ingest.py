"""Batches in any order, repeated, late, bad or too many."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorhop_app.structs.queries import TraceFilter
from tensorhop_app.structs.wire import BadBatch
from tensorhop_app.totals import key_table
from tensorhop_app.witnesses import assembler
from tests.support.batches import MS, START_NS, Clock, Stub, call, copy, hub_with, span, tensor, traces_of
from tests.support.hub import Hub, Scope
from tests.support.reading import family

SECOND = 1000 * MS
seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
trees = st.recursive(st.just([]), lambda children: st.lists(children, max_size=3), max_leaves=8)


def spans_of(tree, depth=0, start=0.0, end=100.0, parent=None, served=None):
    """A request in which each node calls its children, and every other level takes its input on the CPU."""
    width = (end - start) / (len(tree) + 1)
    calls = [call(f"level{depth + 1}", start + width * (n + 0.1), start + width * (n + 0.9)) for n in range(len(tree))]
    tensors = [tensor("X", "input", "cpu" if depth % 2 else "gpu:0", start)]
    tensors += [tensor("X", "call_input", "gpu:0", start + width * (n + 0.1), call=n) for n in range(len(tree))]
    uploads = [copy("h2d", tensors[0]["bytes"], start + width * 0.05, source=0)] * (depth % 2)
    tensors.append(tensor("Y", "output", "gpu:0", end))
    own = span(start, end, tensors, calls, parent, served, copies=uploads, probed=True)
    yield depth, own
    for n, child in enumerate(tree):
        yield from spans_of(child, depth + 1, start + width * (n + 0.2), start + width * (n + 0.8), own, calls[n])


def everything(hub):
    graph = hub.graph(Scope())
    return traces_of(hub), graph["nodes"], graph["edges"], sorted(hub.metrics().splitlines())


@seeded
@given(st.lists(trees, min_size=1, max_size=4), st.data())
def test_any_order_or_repetition_of_batches_gives_the_same_traces_and_totals(requests, data):
    stubs = {}
    spans = [item for tree in requests for item in spans_of(tree)]
    batches = [stubs.setdefault(depth, Stub(f"level{depth}")).batch(one) for depth, one in spans]
    repeats = data.draw(st.lists(st.sampled_from(batches), max_size=10))
    hub = Hub(clock=Clock())
    for batch in data.draw(st.permutations(batches + repeats)):
        hub.ingest(batch)
        if data.draw(st.booleans()):
            hub.tick()
    hub.tick()
    traces, nodes, edges, metrics = everything(hub)
    expected = everything(hub_with(*batches))
    assert (traces, nodes, edges) == expected[:3]
    assert [line for line in metrics if b"_sum" not in line] == [line for line in expected[3] if b"_sum" not in line]
    assert len(traces) == len(requests) and not any(trace["incomplete"] for trace in traces)
    assert sum(len(trace["round_trips"]) for trace in traces) == sum(depth % 2 for depth, _ in spans)


def leaves(value, path=()):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*path, key)
        yield from leaves(item, (*path, key))


@settings(seeded, max_examples=400)
@given(st.data(), st.sampled_from([None, -1, 0, 1, 2**62, 2**70, 0.5, "", "x", "gpu:0", "output", [], {}, True]))
def test_a_batch_with_any_one_field_changed_is_refused_whole_or_breaks_nothing(data, value):
    (_, top), (_, child) = spans_of([[]])
    batch = json.loads(Stub("level0").batch(top, child))
    *parents, last = data.draw(st.sampled_from(list(leaves(batch))))
    holder = batch
    for key in parents:
        holder = holder[key]
    holder[last] = value
    hub = Hub(clock=Clock())
    try:
        hub.ingest(json.dumps(batch).encode())
    except BadBatch as error:
        assert "`" in str(error)
        assert (hub.revision, hub.sources()["sources"]) == (0, [])
    hub.close()
    assert hub.status(Scope())["dropped"] == {}
    json.dumps([everything(hub)[:3], hub.findings(Scope()), hub.summary(Scope(window=60)), hub.status(Scope())])


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda batch: batch.update(version=3, spans=7), r"version 1 and 2, not 3 - at `\$.version`"),
        (lambda batch: batch["process"].pop("model"), r"`model` - at `\$.process`"),
        (lambda batch: batch["spans"][0]["tensors"][0].update(device="tpu"), r"\$.spans\[0\].tensors\[0\].device"),
        (lambda batch: batch["spans"][0]["tensors"][1].update(call=1), r"\$.spans\[0\].tensors\[1\].call"),
        (lambda batch: batch["spans"][0].update(end_ns=1), r"\$.spans\[0\].end_ns"),
    ],
)
def test_a_bad_batch_is_refused_by_field(change, named):
    batch = json.loads(Stub("top").batch(next(spans_of([[]]))[1]))
    change(batch)
    with pytest.raises(BadBatch, match=named):
        Hub().ingest(json.dumps(batch).encode())


def wait(hub, clock, seconds):
    clock.now_ns += int(seconds * SECOND)
    hub.tick()


def test_a_trace_with_a_late_span_is_shown_at_once_and_counted_once():
    (_, top), (_, child) = spans_of([[]])
    hub = Hub(clock=(clock := Clock()))
    hub.ingest(Stub("level0").batch(top))
    wait(hub, clock, 1)
    assert [trace["incomplete"] for trace in traces_of(hub)] == [True]
    wait(hub, clock, 60)
    hub.ingest(Stub("level1").batch(child, sent_ns=clock.now_ns))
    hub.tick()
    (trace,) = traces_of(hub)
    assert (trace["incomplete"], family(trace)) == (False, [("", "level0"), ("level0", "level1")])
    assert [row["round_trips"] for row in hub.summary(Scope())["models"]] == [1]


def test_a_span_that_comes_after_its_trace_was_given_up_is_still_kept():
    (_, top), (_, child) = spans_of([[]])
    hub = Hub(clock=(clock := Clock()))
    hub.ingest(Stub("level0").batch(top))
    wait(hub, clock, 200)
    hub.ingest(Stub("level1").batch(child))
    wait(hub, clock, 200)
    assert [(trace["model"], trace["incomplete"]) for trace in traces_of(hub)] == [("level0", True), ("level1", True)]


@pytest.mark.parametrize("earlier", range(5))
def test_a_span_that_comes_again_counts_once_while_its_trace_is_among_the_latest(monkeypatch, earlier):
    monkeypatch.setattr(assembler, "_REMEMBERED", 4)
    stub, spans = Stub("model"), [span(n, n + 1) for n in range(earlier + 4)]
    hub = hub_with(stub.batch(*spans), stub.batch(*spans[-4:]))
    assert [trace["id"] for trace in traces_of(hub)] == [one["id"] for one in spans]
    assert b'tensorhop_request_seconds_count{model="model"} %d.0' % len(spans) in hub.metrics()


@pytest.mark.parametrize("skew_s", [-86400, 0, 3600])
def test_a_servers_clock_does_not_disturb_windows(skew_s):
    hub, stub = Hub(clock=(clock := Clock())), Stub("model")
    for sent_s in (0, 100):
        at_ms = (sent_s + skew_s) * 1000
        hub.ingest(stub.batch(span(at_ms, at_ms + 1), sent_ns=START_NS + at_ms * MS + SECOND))
        wait(hub, clock, 0)
        wait(hub, clock, 100 - sent_s)
    for scope, count in ((Scope(window=30), 1), (Scope(window=300), 2), (Scope(window=30, ago=90), 1)):
        assert hub.graph(scope)["nodes"][0]["requests"] == len(hub.traces(scope, TraceFilter())["traces"]) == count


def test_totals_outlive_the_periods_that_windows_read():
    hub, stub = Hub(clock=(clock := Clock())), Stub("model")
    for _ in range(3 * 360):
        hub.ingest(stub.batch(span(0, 1)))
        wait(hub, clock, 10)
    assert hub.graph(Scope())["nodes"][0]["requests"] == 3 * 360
    assert hub.graph(Scope(window=3600))["nodes"][0]["rate"] == pytest.approx(0.1, rel=0.01)


def test_spans_past_the_limit_of_a_trace_are_counted_as_dropped(monkeypatch):
    monkeypatch.setattr(assembler, "MAX_SPANS_IN_TRACE", 3)
    top, *children = (one for _, one in spans_of([[]] * 5))
    hub = hub_with(Stub("level1").batch(*children), Stub("level0").batch(top))
    (trace,) = traces_of(hub)
    assert (len(trace["spans"]), trace["incomplete"], hub.status(Scope())["dropped"]) == (4, True, {"trace_limit": 2})


def test_past_the_limit_of_unfinished_spans_the_oldest_traces_are_finished_as_they_are(monkeypatch):
    monkeypatch.setattr(assembler, "MAX_UNFINISHED_SPANS", 4)
    hub = Hub(clock=Clock())
    hub.ingest(Stub("level0").batch(*(next(spans_of([[]]))[1] for _ in range(10))))
    hub.tick()
    assert [trace["incomplete"] for trace in traces_of(hub)] == [True] * 6


def test_label_values_past_their_limit_fold_into_other_and_nothing_is_lost(monkeypatch):
    monkeypatch.setitem(key_table.LIMITS, "model", 3)
    tensors = [tensor(f"t{number}", "input", shape=[1]) for number in range(250)]
    tensors += [tensor("t0", "output", shape=[size]) for size in range(1, 51)]
    hub = hub_with(*(Stub(f"model{number}").batch(span(0, 1, tensors)) for number in range(5)))
    text = hub.metrics().decode()
    assert 'tensorhop_requests_total{model="other"} 2.0' in text
    inputs = [line for line in text.splitlines() if 'model="model0",role="input"' in line]
    assert (len(inputs), sum(float(line.split()[-1]) for line in inputs)) == (201, 1000)
    (output,) = (entry for entry in hub.detail(Scope(), "model0", tensor="t0")["tensors"] if entry["role"] == "output")
    assert (len(output["shapes"]), output["shapes"][0]) == (33, {"shape": None, "count": 18})
