"""Each way of being blind hides its own figures, and no others."""

from contextlib import closing

import msgspec
import pytest

from tensorhop_app.structs import api
from tensorhop_app.structs.api.problems import ALL_FIGURES, COPY_FIGURES, problem
from tensorhop_app.structs.wire import Snapshot
from tensorhop_app.views.compare import compare
from tests.support.batches import MS, Clock, Stub, hub_with, new_id, span
from tests.support.hub import Hub, Scope, Store
from tests.support.replay import RECORDINGS
from tests.support.summaries import entry, finding, summary
from tests.support.tap_batches import Tapped, served

ALL, COPIES = list(ALL_FIGURES), list(COPY_FIGURES)
ON_A_GPU = {"gpu": "H100", "kind": "GPU"}


def hidden(hub, scope=None):
    """Apart from what every constructed server lacks."""
    problems = hub.status(scope or Scope())["problems"]
    assert [one for one in problems if one["hides"]] == hub.summary(scope or Scope())["unseen"]
    return {one["cause"]: one["hides"] for one in problems if one["cause"] not in ("no_gpu", "no_tap")}


def hidden_in(recording):
    hub = Hub()
    return hidden(hub, Scope(hub.open_recording(recording)))


@pytest.fixture
def tapped():
    server = Tapped(model={})
    server._tap["probe"] = {"state": "on"}
    server.send([served("model", 0, 1)])
    assert hidden(server.hub) == {} and server.verdict()["level"] == "ok"
    return server


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("tap_full", {"uncounted": ALL}),
        ("refused", {"uncounted": ALL}),
        ("buffer_full", {"dropped": COPIES}),
        ("of_a_later_release", {"dropped": COPIES}),
        ("partial_limit", {"not_stored": []}),
    ],
)
def test_a_drop_hides_what_it_keeps_from_the_totals(tapped, reason, expected):
    tapped.send(rises={"dropped": {reason: 3}})
    assert hidden(tapped.hub) == hidden(tapped.hub, Scope(version="1")) == expected
    assert tapped.verdict()["level"] == "info"
    tapped.wait(5)
    assert hidden(tapped.hub, Scope(window=3)) == {}


@pytest.mark.parametrize(
    ("goodbye", "pid", "dropped", "expected"),
    [
        (False, 0, {"fault": 1}, {"collector_replaced": ALL}),
        (False, 0, {}, {}),
        (False, 7, {}, {"collector_vanished": ALL}),
        (True, 7, {}, {}),
    ],
)
def test_a_new_collector_leaves_a_gap_unless_it_carries_on_or_follows_a_shutdown(
    tapped, goodbye, pid, dropped, expected
):
    tapped.send(last=goodbye)
    tapped._tap, tapped._sequence = {**tapped._tap, "id": new_id(), "pid": pid}, 0
    tapped.send(rises={"dropped": dropped})
    assert hidden(tapped.hub) == expected
    assert not any("span" in sentence for sentence in tapped.verdict()["unseen"])


def test_a_batch_that_never_came_is_a_gap_and_one_that_came_twice_is_not(tapped):
    twice = tapped.batch()
    tapped.hub.ingest(twice)
    tapped.hub.ingest(twice)
    assert hidden(tapped.hub) == {}
    tapped.batch([served("model", 0, 1, error="No.")])
    tapped.send()
    assert hidden(tapped.hub) == {"report_lost": ALL}


@pytest.mark.parametrize(("was_killed", "expected"), [(True, {"report_lost": ALL}), (False, {})])
def test_a_restarted_service_knows_whether_it_stored_all_that_it_had_taken(tapped, tmp_path, was_killed, expected):
    with closing(Store(tmp_path, 3600, 2**24)) as store:
        tapped.hub = Hub(store, clock=tapped.clock)
        tapped.send([served("model", 0, 1)])
        tapped.send()
        tapped.hub.close()
    if was_killed:
        tapped.batch([served("model", 0, 1, error="No.")])
    with closing(Store(tmp_path, 3600, 2**24)) as store:
        tapped.hub = Hub(store, clock=tapped.clock)
        tapped.send([served("model", 0, 1)])
        assert hidden(tapped.hub) == expected


def test_silence_hides_everything_until_the_counts_arrive_and_nothing_before_it(tapped):
    tapped.send()
    tapped.wait(20)
    assert hidden(tapped.hub) == hidden(tapped.hub, Scope(window=5)) == {"silent_server": ALL}
    assert hidden(tapped.hub, Scope(window=60, ago=21.5)) == {}
    tapped.send()
    assert hidden(tapped.hub) == {}


@pytest.mark.parametrize(
    ("silent_s", "expected"), [(5, {}), (9, {"collector_vanished": ALL}), (20, {"silent_server": ALL})]
)
def test_a_recording_shows_the_silence_at_its_end(tapped, tmp_path, silent_s, expected):
    with tapped.hub.subscribe(None) as lines:
        tapped.send([served("model", 0, 1)])
        tapped.wait(silent_s - 1)
        (tmp_path / "r.jsonl").write_bytes(lines.read())
    assert hidden_in(tmp_path / "r.jsonl") == expected


@pytest.mark.parametrize(
    ("spans", "counters", "expected"),
    [
        ([{}, {}, {}], {}, {}),
        ([{"probed": False}, {}, {}], {}, {}),
        ([{"probed": False}, {"probed": False}, {}], {}, {"missed": COPIES}),
        ([{"truncated": True}, {}, {}], {}, {"truncated": COPIES}),
        ([{}], {"lost_copies": 5}, {"lost_copies": COPIES}),
        ([{}], {"faults": 1}, {"mixin_faults": COPIES}),
    ],
)
def test_copies_count_as_seen_only_if_the_probe_had_them(spans, counters, expected):
    stub = Stub("model", **ON_A_GPU)
    stub.counters |= counters
    hub = hub_with(stub.batch(*(span(0, 1, **{"probed": True, **more}) for more in spans)))
    assert hidden(hub) == expected
    assert hub.summary(Scope())["models"][0]["round_trips"] == (None if expected else 0)
    assert ("cannot be ruled out" in hub.findings(Scope())["verdict"]["text"]) == bool(expected)


def test_a_model_that_ran_without_a_recorded_request_was_not_seen(tapped):
    tapped.hub.ingest(Stub("idle", **ON_A_GPU).batch())
    tapped.send(rises={"models": {"rare": {"requests": 1, "compute": {"100": [1, 1000]}}}})
    [found] = tapped.hub.summary(Scope())["unseen"]
    assert (found["cause"], found["models"]) == ("unrecorded", ["rare"])


@pytest.mark.parametrize(("replaced", "expected"), [(False, {"silent_model": ALL}), (True, {})])
def test_a_silent_instance_hides_its_model_until_it_is_replaced(replaced, expected):
    hub = Hub(clock=(clock := Clock()))
    hub.ingest(Stub("model").batch(span(0, 1)))
    clock.now_ns += 20_000 * MS
    hub.ingest(Stub("model" if replaced else "other").batch(sent_ns=clock.now_ns))
    assert hidden(hub) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [("sampled", set()), ("stubs_only", {"server_probe_off"}), ("unprobed", {"probe_off", "server_probe_off"})],
)
def test_recordings_from_a_gpu(name, expected):
    assert hidden_in(RECORDINGS / f"{name}.jsonl.gz").keys() == expected


def test_a_store_that_failed_is_critical_and_hides_nothing(tapped, monkeypatch):
    monkeypatch.setattr(tapped.hub._history, "store_state", lambda: api.StoreState("failed", "The disk is full."))
    assert tapped.hub.status(Scope())["problems"][0]["text"] == "The trace store failed. The disk is full."
    assert (hidden(tapped.hub), tapped.verdict()["level"]) == ({"store_failed": []}, "info")


def test_a_failed_load_and_refused_reports_are_problems_that_hide_nothing():
    hub = Hub()
    hub.add_snapshot(Snapshot("http://test:8000", "up", failed={"broken": "No weights"}))
    status = msgspec.convert(hub._reader.status(Scope(), refusing_batches=True), api.Status)
    assert [(one.cause, one.hides) for one in status.problems] == [("token", []), ("failed_load", [])]
    assert status.problems[1].text == "broken failed to load. No weights."


@pytest.mark.parametrize(
    ("hides", "blind_side", "findings", "level"),
    [
        (COPIES, None, (1, 0), "better"),
        (COPIES, 1, (1, 0), "unknown"),
        (COPIES, None, (0, 1), "worse"),
        (COPIES, 0, (0, 1), "unknown"),
        (ALL, None, (0, 0), "same"),
        (ALL, 1, (0, 0), "unknown"),
    ],
)
def test_a_comparison_does_not_take_blindness_for_a_change_or_for_none(hides, blind_side, findings, level):
    blind = problem("probe_off", "warning", "It was off", hides=hides, models=["a"])
    sides = [summary(entry([10] * 100), unseen=[blind] * (side == blind_side)) for side in (0, 1)]
    verdict = compare(*sides, *([finding("host_round_trip", "a")] * count for count in findings)).verdict
    assert verdict.level == level
    assert ("It was off" in " ".join([verdict.text, *verdict.unseen])) == (blind_side is not None)
