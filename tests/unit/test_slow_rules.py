"""The rules on time, failures and hangs, on traffic that is hard to get from a real server on demand."""

import random

import pytest

from tensorhop_app.structs.wire import BadBatch
from tests.support.batches import MS, Clock, Stub, call, hub_with, span, traces_of
from tests.support.hub import Hub, NotFound, Scope
from tests.support.tap_batches import Tapped, at, served, still_open


def tail_of(durations_ms, **execution):
    tapped = Tapped(model={})
    tapped.send(*([served("model", 0, ms, execution=execution)] for ms in durations_ms))
    return [finding["severity"] for finding in tapped.findings("slow_tail")]


def test_a_slow_tail_is_neither_a_warm_up_nor_a_shift_nor_a_busy_machine():
    assert tail_of(([5] * 32 + [250]) * 6) == ["warning"]
    assert tail_of([900] * 5 + [5] * 200) == []
    assert tail_of([5] * 100 + [250] * 100) == []
    assert tail_of(([5] * 400 + [250]) * 4) == []
    draw = random.Random(1).lognormvariate
    assert tail_of([35 * draw(0, 0.8) for _ in range(3000)]) == []


@pytest.mark.parametrize(("traces", "rules"), [(1, []), (3, ["slow_python"])])
def test_one_sampled_trace_is_no_pattern_however_many_requests_it_stands_for(traces, rules):
    hub = hub_with(Stub("model").batch(*(span(0, 100, weight=64) for _ in range(traces))))
    assert [finding["rule"] for finding in hub.findings(Scope())["findings"]] == rules


def test_a_fuller_batch_is_no_slow_tail():
    tapped = Tapped(model={})
    sizes = ([1] * 32 + [32]) * 6
    tapped.send(*([served("model", 0, 8 * size, execution={"batch_size": size})] for size in sizes))
    assert tapped.findings("slow_tail") == []


def test_failures_are_counted_exactly_under_sampling_and_their_messages_use_bounded_room():
    tapped = Tapped(model={})
    tapped.send(*([served("model", 0, 1, error=f"No row {number}")] for number in range(10)), weight=64)
    tapped.send(*([served("model", 0, 1, error=f"No row {number}")] for number in range(990)), weight=0)
    (finding,) = tapped.findings()
    assert (finding["count"], finding["share"], finding["severity"]) == (1000, 1, "critical")
    words = ("".join(random.Random(number).choices("abcdefgh", k=12)) for number in range(1000))
    tapped.send(*([served("model", 0, 1, error=word)] for word in words))
    tapped.send(*([served("model", 0, ms)] for ms in ([5] * 32 + [250]) * 40))
    assert (len(tapped.findings("failing_requests")), len(tapped.findings("slow_tail"))) == (25, 1)


def test_a_failure_whose_trace_was_lost_still_spoils_the_verdict():
    tapped = Tapped(model={})
    tapped.send([served("model", 0, 1)])
    assert tapped.verdict()["level"] == "ok" and tapped.verdict()["unseen"] == []
    tapped.send(rises={"models": {"model": {"requests": 9, "errors": 9}}, "dropped": {"buffer_full": 9}})
    verdict = tapped.verdict()
    assert verdict["level"] == "warning" and verdict["text"].startswith("9 of 10 requests to model failed")
    assert verdict["unseen"] == ["9 spans were dropped."]


def test_a_request_that_its_client_gave_up_has_failed():
    tapped = Tapped(model={})
    tapped.send([served("model", 0, 1)], [served("model", 0, 1, error="Cancelled", cancelled=True)])
    assert [(found["cause"], found["severity"]) for found in tapped.findings()] == [("cancelled", "critical")]


def test_a_taps_heartbeat_changes_no_answer_unless_it_has_news():
    tapped, revisions = Tapped(model={}), []
    for age_s, faults in enumerate((0, 0, 1), 1):
        tapped._tap |= {"faults": faults, "overhead": {"age_ns": age_s * 10**9, "background_ns": age_s}}
        tapped.hub.ingest(tapped.batch())
        revisions.append(tapped.hub.revision)
    assert revisions[0] == revisions[1] < revisions[2]


def test_a_server_that_falls_silent_is_not_ok():
    tapped = Tapped(model={})
    tapped.send([served("model", 0, 1)])
    tapped.wait(20)
    assert tapped.verdict()["level"] == "info" and "stopped reporting" in tapped.verdict()["text"]


def test_nor_is_one_without_a_tap_whose_models_all_do():
    hub = Hub(clock=(clock := Clock()))
    hub.ingest(Stub("model").batch(span(0, 1)))
    hub.tick()
    assert hub.findings(Scope())["verdict"]["level"] == "ok"
    clock.now_ns += 20_000 * MS
    assert hub.findings(Scope())["verdict"]["text"].startswith("test:8000 stopped reporting")


def test_without_the_tap_the_verdict_says_what_it_cannot_see_and_a_refused_call_still_shows():
    healthy = hub_with(Stub("top").batch(span(0, 1))).findings(Scope())["verdict"]
    assert healthy["level"] == "ok" and healthy["unseen"][0].startswith("Without the tap, stuck requests")
    error = "Model inner - Error when running inference: unexpected inference input 'Y'"
    refused = call("inner", 0, 1, error=error, line="top/1/model.py:9")
    hub = hub_with(Stub("inner").batch(), Stub("top").batch(span(0, 1, calls=[refused], error="failed")))
    (finding,) = hub.findings(Scope())["findings"]
    assert (finding["model"], finding["cause"], finding["line"]) == ("top", "bad_call", "top/1/model.py:9")


def stuck_among(*requests, took_s=0.01, ended_s_ago=60, **more):
    tapped = Tapped(model={}, top={})
    took_ns = int(took_s * 1e9)
    tapped.send(rises={"models": {"model": {"requests": 1, "compute": {"300": [1, took_ns]}}}})
    tapped.wait(ended_s_ago)
    tapped.send(open=requests, **{"open_count": len(requests), **more})
    return [(finding["model"], finding["cause"]) for finding in tapped.findings("stuck_request")]


def test_stuck_means_quiet_for_longer_than_the_model_ever_takes():
    assert stuck_among(still_open("model", "running", 21)) == [("model", "running")]
    assert stuck_among(still_open("model", "running", 19)) == []
    assert stuck_among(still_open("model", "running", 50), took_s=40) == []
    assert stuck_among(still_open("model", "running", 130), took_s=40) == [("model", "running")]


def test_a_long_queue_is_stuck_only_if_it_does_not_move():
    top = still_open("top", "running", 90)
    waiting = [top, still_open("model", "queued", 90, top)]
    assert stuck_among(*waiting, ended_s_ago=1) == []
    assert stuck_among(*waiting) == [("model", "queued")]
    assert stuck_among(*waiting, still_open("model", "running", 5)) == []


def random_tree(draw, start_ms, end_ms, parent=None, depth=0):
    """Children overlap, and may outlast their parents."""
    ensemble, step = draw.random() < 0.3, bool(parent and parent.get("has_steps"))
    begun_ms, *phases = sorted(draw.uniform(start_ms, end_ms) for _ in range(3))
    times = dict(zip(("input_end_ns", "output_start_ns"), map(at, phases), strict=True))
    execution = None if ensemble else times | {"idle_since_ns": at(draw.uniform(0, end_ms))}
    root = served("model", start_ms, end_ms, begun_ms, parent, execution, has_steps=ensemble, step=step)
    tree = [root]
    for _ in range(draw.randrange(4) if depth < 4 else 0):
        first_ms = draw.uniform(start_ms, end_ms)
        tree += random_tree(draw, first_ms, first_ms + draw.uniform(0, end_ms - start_ms), root, depth + 1)
    return tree


def test_the_critical_path_of_any_tree_covers_its_duration_once():
    tapped = Tapped(model={"queue_delay_us": 1000, "dynamic_batching": True})
    tapped.send(*(random_tree(random.Random(seed), 0, 100) for seed in range(100)))
    traces = traces_of(tapped.hub)
    assert len(traces) == 100
    for trace in traces:
        assert sum(part["duration_ns"] for part in trace["breakdown"]) == 100 * MS
        stretches = sorted(stretch for one in trace["spans"] for stretch in one["critical"])
        assert [start for start, _ in stretches] == [at(0), *(end for _, end in stretches[:-1])]


def test_without_the_tap_a_callee_that_was_busy_shows_as_a_queue():
    made = call("inner", 1, 31)
    top = span(0, 32, calls=[made])
    inner = span(21, 30, parent=top, call=made, idle_since_ns=at(20))
    (trace,) = traces_of(hub_with(Stub("top").batch(top), Stub("inner").batch(inner)))
    parts = [(part["model"], part["phase"], part["duration_ns"] / MS) for part in trace["breakdown"]]
    assert sorted(parts) == [("inner", "own", 9), ("inner", "queue", 19), ("top", "bls", 2), ("top", "own", 2)]


def test_latency_of_an_idle_model_and_of_an_unknown_one():
    tapped = Tapped(model={})
    tapped.send()
    assert tapped.hub.latency(Scope(), "model")["summary"] == "No request of model was timed."
    with pytest.raises(NotFound, match="No model is called 'other'"):
        tapped.hub.latency(Scope(), "other")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"end_ns": at(-1)}, r"arrive, start and end in that order - at `\$.trees\[0\].requests\[0\]"),
        ({"responses": -1}, r"at `\$.trees\[0\].requests\[0\].responses"),
    ],
)
def test_a_bad_batch_of_a_tap_is_refused_by_its_field_and_changes_nothing(change, words):
    tapped = Tapped(model={})
    with pytest.raises(BadBatch, match=words):
        tapped.send([served("model", 0, 1) | change])
    assert tapped.hub.sources()["sources"] == []
