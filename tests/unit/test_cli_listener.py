"""What a capture waits for, whenever in its cycles a tap looks at open requests and reports. The clock is simulated."""

import itertools
from types import SimpleNamespace

import pytest

from tensorhop.collector.cadence import STEADY_S
from tensorhop.collector.main import TICK_S
from tensorhop_app.cli import listener
from tensorhop_app.server.streams import UPDATE_EVERY_S
from tests.support.tap_batches import Tapped, still_open


def catch_up(monkeypatch, tmp_path, ends_s, first_look_s, first_report_s, report_every_s, timeout_s=30):
    """A request starts as the block ends, at 0 s. Gives what was missing, and when the last report was made."""
    tap, request, clock = Tapped(), still_open("step", "running", 0), SimpleNamespace(now=0.0, reported=0.0)
    reports = [first_report_s + index * report_every_s for index in range(100)]

    def sleep(seconds):
        clock.now += seconds
        while reports[0] + UPDATE_EVERY_S <= clock.now:
            clock.reported = reports.pop(0)
            looked_s = first_look_s + (clock.reported - first_look_s) // 1
            listed = [request | {"age_ns": int(looked_s * 1e9)}] if 1 < looked_s < ends_s else []
            heard._noted(b'{"at_ns":1,"source":"test","batch":%s}' % tap.batch(open=listed, open_count=len(listed)))

    monkeypatch.setattr(listener, "time", SimpleNamespace(monotonic=lambda: 1000 + clock.now, sleep=sleep))
    heard = listener.Listener("http://127.0.0.1:1", None, tmp_path / "capture.jsonl")
    heard._client.close()
    monkeypatch.setattr(
        heard, "_reporters", lambda: {"test": listener._Reporter("The server test", clock.now - clock.reported)}
    )
    monkeypatch.setattr(heard, "_status", lambda: None)
    return heard.catch_up(timeout_s), clock.reported


@pytest.mark.parametrize("ends_s", [0.9, 1.9, 2.9, 8])
def test_a_request_that_outlasts_the_block_is_waited_for(monkeypatch, tmp_path, ends_s):
    for pace in itertools.product([0, 0.3, 0.6, 0.95], [0.1, 0.3, 0.5, 0.7], [STEADY_S, STEADY_S + TICK_S]):
        missing, reported_s = catch_up(monkeypatch, tmp_path, ends_s, *pace)
        assert missing == [] and ends_s < reported_s < ends_s + 4, pace


def test_a_request_is_called_still_open_only_when_the_time_has_run_out(monkeypatch, tmp_path):
    for pace in itertools.product([0, 0.95], [0.1, 0.7], [STEADY_S, STEADY_S + TICK_S]):
        missing, reported_s = catch_up(monkeypatch, tmp_path, 60, *pace, timeout_s=10)
        assert [problem.text for problem in missing] == ["1 request was still open after 10 s."], pace
        assert reported_s > 9, pace


@pytest.mark.parametrize(("made_s", "is_missed"), [(-0.05, True), (0.05, False)])
def test_a_report_from_just_before_the_end_does_not_speak_for_what_followed(monkeypatch, tmp_path, made_s, is_missed):
    missing, _ = catch_up(monkeypatch, tmp_path, 0, 0, made_s, report_every_s=1000)
    assert [problem.text for problem in missing] == ["The server test did not report within 30 s."] * is_missed
