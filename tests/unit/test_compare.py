"""The verdict of a comparison, each case beside a twin that must read otherwise."""

import math
import random

import msgspec
import pytest

from tensorhop_app.structs import api
from tensorhop_app.views.compare import compare
from tensorhop_app.views.compare.noise import chance
from tests.support.batches import Stub, hub_with, span
from tests.support.hub import Scope
from tests.support.summaries import MS, entry, finding, summary, work

STEADY = [10] * 100
TRIP = finding("host_round_trip", "inner")


def level(before, after, old=(), new=()):
    sides = [side if isinstance(side, api.Summary) else summary(side) for side in (before, after)]
    return compare(*sides, list(old), list(new)).verdict.level


def pipeline(inner_ms=8, outer_ms=2, queue_ms=0, inner_queue_ms=0, calls=1, errors=0, inner_errors=0, n=100, **more):
    compute_ms = outer_ms + calls * (inner_ms + inner_queue_ms)
    models = [work("a", n, outer_ms, queue_ms, compute_ms, errors, {"inner": calls} if calls else {})]
    models += [work("inner", n * calls, inner_ms, inner_queue_ms, errors=inner_errors)] if calls else []
    return summary(entry([compute_ms + queue_ms] * n, errors=errors), models=models, **more)


@pytest.mark.parametrize(
    ("before", "after", "forth", "back"),
    [
        (entry(STEADY), entry([13] * 100), "worse", "better"),
        (entry(STEADY), entry([12] * 100), "same", "same"),
        (entry([0.1] * 100), entry([0.3] * 100), "same", "same"),
        (entry([10] * 3), entry([300] * 3), "worse", "better"),
        (entry([10] * 3), entry([15] * 3), "unknown", "unknown"),
        (entry([10]), entry([300]), "unknown", "unknown"),
        (entry([10] * 3), entry([10] * 3), "unknown", "unknown"),
        # The median falls now on one kind of request, and now on the other.
        (entry([10] * 52 + [90] * 48), entry([10] * 48 + [90] * 52), "unknown", "unknown"),
        (entry([10] * 300), entry([10] * 291 + [250] * 9), "worse", "better"),
        (entry(STEADY), entry([10] * 97 + [250] * 3), "unknown", "unknown"),
        (entry([10] * 50), entry([10] * 49 + [900]), "same", "same"),
        (entry([10] * 300), entry([5] * 280 + [250] * 20), "mixed", "mixed"),
        (entry([900] * 20, first_ms=[20] * 20), entry([900] * 20, first_ms=[800] * 20), "worse", "better"),
        (entry([900] * 20, first_ms=[20] * 20), entry([900] * 20, first_ms=[22] * 20), "same", "same"),
        (entry(STEADY), entry([0.1] * 100, errors=100), "worse", "better"),
        (entry([10]), entry([], requests=1, errors=1), "worse", "better"),
        (entry(STEADY), entry([0.1] * 60 + [10] * 40, errors=60), "worse", "better"),
        (entry([10] * 500), entry([3] * 500, errors=10), "mixed", "mixed"),
        (entry(STEADY), entry(STEADY, errors=1), "unknown", "same"),
        (entry(STEADY), entry([3] * 100, errors=1), "unknown", "worse"),
        (entry(STEADY, errors=2), entry(STEADY, errors=4), "same", "same"),
        (entry(STEADY, errors=100), entry([1] * 100, errors=100), "same", "same"),
        (entry(STEADY), entry([1] * 100, errors=None), "unknown", "worse"),
        (entry(STEADY), entry([3] * 100, open_ns=[2000 * MS]), "unknown", "worse"),
        (entry([3000] * 20), entry([3000] * 20, open_ns=[2000 * MS]), "same", "same"),
        (entry(STEADY), entry([], open_ns=[2000 * MS]), "unknown", "unknown"),
    ],
)
def test_errors_latency_and_noise(before, after, forth, back):
    assert (level(before, after), level(after, before)) == (forth, back)


@pytest.mark.parametrize(("size", "spread"), [(12, 0.2), (50, 0.5), (200, 1.0)])
def test_two_draws_from_one_distribution_are_all_but_never_better_or_worse(size, spread):
    draw = random.Random(size).lognormvariate
    levels = [level(*(entry([draw(3, spread) for _ in range(size)]) for _ in "ab")) for _ in range(100)]
    assert levels.count("same") >= 95
    assert levels.count("better") + levels.count("worse") <= 1


def test_without_the_tap_a_longer_run_may_be_a_shorter_wait():
    def untapped(ms, queue_ms=None):
        row = entry([ms] * 100, includes_queue=False)
        return summary(row, models=None if queue_ms is None else [work("a", 100, ms, queue_ms)])

    assert level(untapped(15), untapped(19)) == "unknown"
    assert level(untapped(15, queue_ms=252), untapped(19, queue_ms=58)) == "better"
    assert level(untapped(15), untapped(450)) == "worse"
    # Only the tap's side has the queue in it.
    assert (level(untapped(15), entry([267] * 100)), level(untapped(15), entry([5] * 100))) == ("unknown", "better")
    assert "queue is not seen" in compare(untapped(15), untapped(15), [], []).verdict.text


@pytest.mark.parametrize(
    ("after", "fixed", "verdict"),
    [
        (pipeline(), True, "better"),
        (pipeline(inner_ms=240), True, "mixed"),
        (pipeline(calls=0), False, "unknown"),
        (pipeline(n=2), False, "unknown"),
        (pipeline(errors=100), False, "worse"),
        (pipeline(inner_errors=100), False, "worse"),
        (pipeline(gpu_seen=False), False, "unknown"),
        (summary(entry(STEADY, "other")), False, "unknown"),
        (summary(), False, "unknown"),
    ],
)
def test_a_finding_is_fixed_only_if_it_could_have_shown_again(after, fixed, verdict):
    compared = compare(pipeline(gpu_seen=True), after, [TRIP], [])
    assert (compared.fixed, compared.not_exercised) == (([TRIP], []) if fixed else ([], [TRIP]))
    assert compared.verdict.level == verdict


@pytest.mark.parametrize(("requests", "fixed"), [(50, False), (400, True)])
def test_a_rare_finding_needs_more_requests(requests, fixed):
    rare = finding("slow_tail", "inner", count=30, share=0.03)
    assert bool(compare(pipeline(n=1000), pipeline(n=requests), [rare], []).fixed) == fixed


@pytest.mark.parametrize(
    ("rule", "weight", "fixed"), [("host_round_trip", 1, True), ("host_round_trip", 16, False), ("slow_tail", 16, True)]
)
def test_a_request_that_was_not_recorded_could_not_have_shown_a_copy(rule, weight, fixed):
    rare, stub = finding(rule, "inner", count=50, share=0.05), Stub("inner")
    stub.counters["requests"] = 320 - 320 // weight
    hub = hub_with(stub.batch(*(span(0, 1, weight=weight) for _ in range(320 // weight))))
    after = msgspec.convert({**hub.summary(Scope()), "gpu_seen": True}, api.Summary)
    assert after.all_models[0].sample_rate == 1 / weight
    assert bool(compare(pipeline(n=1000), after, [rare], []).fixed) == fixed


def test_a_new_finding_decides_unless_it_rests_on_times_that_did_not_change():
    verdicts = [level(pipeline(), pipeline(), new=[each]) for each in (TRIP, finding("queueing", "a"))]
    assert verdicts == ["worse", "same"]
    assert level(pipeline(), pipeline(), new=[finding("host_round_trip", "inner", severity="info")]) == "same"
    assert level(pipeline(errors=100), pipeline(), new=[TRIP]) == "better"
    assert level(pipeline(errors=30), pipeline(), new=[TRIP]) == "mixed"
    assert level(pipeline(), pipeline(inner_ms=1), [TRIP], [finding("stuck_request", "inner")]) == "worse"


@pytest.mark.parametrize(("requests", "verdict"), [(50, "unknown"), (1, "better")])
def test_a_gain_does_not_cover_for_a_model_that_was_left_out(requests, verdict):
    compared = compare(summary(entry(STEADY), entry([5] * requests, "b")), summary(entry([3] * 100)), [], [])
    assert compared.verdict.level == verdict
    assert "b was not called again." in compared.verdict.text


@pytest.mark.parametrize(
    ("before", "after", "model", "words"),
    [
        (pipeline(), pipeline(inner_ms=240), "inner", "its own time went from 8 ms to 240 ms"),
        (pipeline(), pipeline(outer_ms=60), "a", "its own time went from 2 ms to 60 ms"),
        (pipeline(queue_ms=150), pipeline(inner_ms=38, queue_ms=600), "inner", "own time"),
        (pipeline(inner_ms=38, queue_ms=600), pipeline(queue_ms=150), "inner", "own time"),
        (pipeline(13, queue_ms=252), pipeline(17, queue_ms=58), "a", "its queue went from 252 ms to 58 ms"),
        (pipeline(), pipeline(inner_queue_ms=100), "inner", "its queue"),
        (pipeline(), pipeline(calls=5), "inner", "runs 5 times"),
        (pipeline(), pipeline(errors=100, inner_errors=100), "inner", "errors begin in inner"),
        (pipeline(), pipeline(errors=100), "a", "errors begin in a"),
        (pipeline(), pipeline(inner_ms=0.1, inner_errors=100), "inner", "Worse. In a, 100% of the requests to inner"),
        (pipeline(inner_ms=1, outer_ms=50), pipeline(inner_ms=2, outer_ms=50), None, "No change"),
    ],
)
def test_the_model_that_changed_is_named(before, after, model, words):
    compared = compare(before, after, [], [])
    assert compared.models[0].changed_in == model
    assert words in compared.verdict.text


@pytest.mark.parametrize(
    ("stray", "verdict"),
    [(entry([], "inner", requests=3, includes_queue=False), "same"), (entry([8] * 3, "inner"), "unknown")],
)
def test_a_call_at_the_edge_of_a_window_is_no_model_left_out(stray, verdict):
    assert level(summary(*pipeline().models, stray, models=pipeline().all_models), pipeline()) == verdict


def test_a_summary_without_histograms_gets_no_verdict():
    def bare(ms):
        latency = {"p50": ms * MS, "p95": 2 * ms * MS, "p99": 3 * ms * MS}
        row = {"model": "a", "requests": 99, "latency_ns": latency, "round_trips": 0, "host_bytes": 0, "copy_ns": 0}
        return msgspec.convert({"sampled": False, "requests": 99, "models": [row]}, api.Summary)

    assert {level(bare(10), bare(300)), level(bare(300), bare(10))} == {"unknown"}


@pytest.mark.parametrize("weight", [1, 64])
def test_a_sampled_trace_is_one_measurement_whatever_it_stands_for(weight):
    hub = hub_with(Stub("a").batch(*(span(0, ms, weight=weight) for ms in (10, 10, 30))))
    assert hub.summary(Scope())["models"][0]["latency_buckets"] == [(10 * MS, 2), (30 * MS, 1)]


def test_the_chance_of_a_count_is_fishers():
    assert chance(6, 200, 0, 200) == pytest.approx(math.comb(200, 6) / math.comb(400, 6))
    assert chance(3, 4, 1, 4) == pytest.approx(17 / 70)
    assert chance(50_500, 10**7, 50_000, 10**7) == pytest.approx(0.057, abs=0.002)
