"""How far back the verbs read a service's history."""

import json
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from tensorhop.cli.main import main
from tests.support.batches import Clock, Stub
from tests.support.fleet import DAY_S, SECOND_NS, Running
from tests.support.hub import Store
from tests.support.service import Service

KEPT_DAYS = 10
Output = pytest.CaptureFixture[str]


@pytest.fixture(scope="module")
def url(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """`old` has outlived the history, and failed 5 days ago. `young` was first heard 2 days ago."""
    folder, clock = tmp_path_factory.mktemp("history"), Clock()
    clock.now_ns = time.time_ns() - 20 * DAY_S * SECOND_NS
    old, young = Stub("model", "old:8000"), Stub("model", "young:8000")
    with closing(Running(lambda: Store(folder, DAY_S, 2**28, KEPT_DAYS), clock)) as past:
        for stub, requests, error, pause_days in [(old, 1, None, 15), (old, 2, "No.", 3), (young, 4, None, 0)]:
            past.serve(stub, requests, error=error)
            past.wait()
            clock.now_ns += pause_days * DAY_S * SECOND_NS
    with Service(["--history-days", KEPT_DAYS], data_dir=folder) as service:
        yield service.url


def gate(capsys: Output, given: object, window: str, *more: str) -> object:
    """These servers have no tap, so a window in which no request failed is unverified."""
    main(["check", str(given), "--max-error-rate", "0", "--window", window, *more, "--json"])
    return json.loads(capsys.readouterr().out)["result"]


def test_each_verb_reads_days(url: str, capsys: Output) -> None:
    assert (gate(capsys, url, "3d"), gate(capsys, url, str(7 * DAY_S))) == ("unverified", "broken")
    assert main(["report", url, "--window", "168h", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["summary"]["requests"] == 6
    assert main(["report", url, "--window", "168h", "--markdown"]) == 0
    assert "a window of the last 7 days" in capsys.readouterr().out
    assert main(["compare", url, url, "--window", "3d", "--before-ago", "3d", "--json"]) == 0
    compared = json.loads(capsys.readouterr().out)
    assert (compared["before"]["requests"], compared["after"]["requests"]) == (2, 4)


@pytest.mark.parametrize(
    "command",
    [
        "check URL --max-error-rate 1 --window 12d",
        "report URL --json --window 12d --source young:8000",
        "compare URL URL --window 1d --before-ago 11d",
    ],
)
def test_a_window_past_the_history_is_refused(url: str, command: str, capsys: Output) -> None:
    assert main(command.replace("URL", url).split()) == 3
    [line] = capsys.readouterr().err.splitlines()
    assert "goes back only to 20" in line
    assert "--history-days" in line


def test_a_young_history_and_a_recording_are_read_whole(url: str, capsys: Output) -> None:
    assert gate(capsys, url, "10d", "--source", "young:8000") == "unverified"
    recording = Path(__file__).parents[1] / "recordings" / "streams.jsonl.gz"
    assert main(["check", str(recording), "--max-round-trips", "9", "--window", "90d"]) == 0
