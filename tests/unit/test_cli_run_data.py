"""Where `tensorhop run` has its service keep its data. Any program will do for a server."""

import sys
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from tensorhop.cli import run
from tests.support.batches import Stub, span
from tests.support.command import Running, closed_url, tensorhop
from tests.support.hub import Store


def running(url: str, data_home: Path) -> Running:
    return Running("run", "--no-check", "--url", url, "--", "sleep", 600, env={"XDG_DATA_HOME": data_home})


def request_ids(url: str) -> list[str]:
    rows = httpx.get(f"{url}/api/v1/traces", trust_env=False, timeout=60).json()["traces"]
    return [row["request_id"] for row in rows]


def test_two_runs_at_once_each_keep_their_requests_for_the_next(tmp_path: Path) -> None:
    one, other = closed_url(), closed_url()
    with running(one, tmp_path) as first, running(other, tmp_path) as second:
        for url, command in ((one, first), (other, second)):
            command.wait_for(f"kept between runs in {tmp_path}/tensorhop/run-{httpx.URL(url).port}")
            batch = Stub("model").batch(span(0, 1, request_id=url))
            httpx.post(f"{url}/api/v1/events", content=batch, trust_env=False, timeout=60).raise_for_status()
    with running(one, tmp_path) as again:
        again.dashboard_url()
        assert request_ids(one) == [one]


def test_two_runs_that_race_for_one_address_both_start(tmp_path: Path) -> None:
    url = closed_url()
    with running(url, tmp_path) as first, running(url, tmp_path) as second:
        for command in (first, second):
            command.wait_for("kept between runs|Reporting to")


def test_a_stop_that_comes_just_as_the_server_is_started_ends_the_run() -> None:
    stopped_in_the_second_fork = (
        "import itertools, os, signal, sys; from tensorhop.cli.main import main; forks = itertools.count(); "
        "os.register_at_fork(after_in_parent=lambda: next(forks) and signal.raise_signal(signal.SIGTERM)); "
        "sys.exit(main(sys.argv[1:]))"
    )
    words = ("run", "--no-check", "--in-memory", "--url", closed_url(), "--", "sleep", 600)
    with Running(*words, program=(sys.executable, "-c", stopped_in_the_second_fork)) as command:
        command.wait_for("Stopping Triton")
        assert command.process.wait(60) == 128 + 15


def test_in_memory_writes_nothing(tmp_path: Path) -> None:
    done = tensorhop("run", "--no-check", "--in-memory", "--", "true", env={"XDG_DATA_HOME": tmp_path})
    assert (done.returncode, done.stderr, list(tmp_path.iterdir())) == (0, "", [])


def test_a_default_folder_in_use_does_not_keep_the_server_from_starting(tmp_path: Path) -> None:
    url = closed_url()
    with closing(Store(tmp_path / "tensorhop" / f"run-{httpx.URL(url).port}", 3600, 2**20)):
        done = tensorhop("run", "--no-check", "--url", url, "--", "echo", "served", env={"XDG_DATA_HOME": tmp_path})
    assert done.returncode == 0 and "served" in done.stdout
    assert "Another tensorhop is using" in done.stderr and "nothing is kept after this run" in done.stderr


@pytest.mark.parametrize("unusable", ["", "relative"])
def test_the_data_folder_is_below_home_unless_xdg_names_one(unusable: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("HOME", "/home/someone")
    monkeypatch.setenv("XDG_DATA_HOME", unusable)
    assert run._default_data_dir(7600) == "/home/someone/.local/share/tensorhop/run-7600"
