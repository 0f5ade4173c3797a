"""Which stubs count as dead, with this process as the server that does or does not collect them."""

import signal
import subprocess
from collections.abc import Iterator

import pytest

from tensorhop.collector import deaths
from tensorhop.collector.family import StubProcess
from tensorhop.common.processes import exit_status
from tests.support.wait import until

STUB = StubProcess("m", "m_0", "region", [])


@pytest.fixture
def stub() -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        yield process


def test_a_death_outlasts_its_process_and_ends_with_its_shared_memory(stub: subprocess.Popen[bytes]) -> None:
    regions = {STUB.region}
    watch = deaths.Deaths(regions.__contains__)
    stub.kill()
    until(lambda: exit_status(stub.pid))
    (death,) = watch.take({stub.pid: STUB}, ())
    assert death["status"] == signal.SIGKILL
    stub.wait()
    assert watch.take({}, ()) == [death]
    regions.clear()
    assert watch.take({}, ()) == []


def test_one_that_was_collected_unseen_is_dead_once_it_cannot_be_an_unload(
    stub: subprocess.Popen[bytes], monkeypatch: pytest.MonkeyPatch
) -> None:
    watch = deaths.Deaths(lambda region: True)
    assert watch.take({stub.pid: STUB}, {stub.pid}) == []
    stub.kill()
    stub.wait()
    monkeypatch.setattr(deaths, "UNLOADING_NS", 10**12)
    assert watch.take({}, ()) == []
    monkeypatch.setattr(deaths, "UNLOADING_NS", 0)
    assert [(death["instance"], death["status"]) for death in watch.take({}, ())] == [("m_0", None)]


def test_a_stub_that_outlives_its_collector_is_not_dead(stub: subprocess.Popen[bytes]) -> None:
    watch = deaths.Deaths(lambda region: True)
    watch.note(stub.pid, STUB)
    assert not watch.has_news and watch.take({}, ()) == []
