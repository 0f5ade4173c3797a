"""Status 1 is a verdict on the traffic, so no failure of `check` itself may give it."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from tensorhop.cli.main import main
from tensorhop.cli.public import NO_TRAFFIC
from tensorhop_app.intake.intake import Intake
from tests.support.batches import Stub, span
from tests.support.command import PROGRAM
from tests.support.machine import clean_environment
from tests.support.service import Service
from tests.support.wait import until

CHECK = ["check", str(Path(__file__).parents[1] / "recordings" / "streams.jsonl.gz"), "--max-round-trips", "9"]


@pytest.mark.parametrize(("fault", "words"), [(MemoryError(), "out of memory"), (KeyError("lost"), "KeyError('lost')")])
def test_an_exception_is_status_3(
    fault: Exception, words: str, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    def fail(*_: object) -> None:
        raise fault

    assert main(CHECK) == 0
    monkeypatch.setattr(Intake, "open_recording", fail)
    assert main(CHECK) == 3
    assert words in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("output", ["full", "closed"])
def test_output_that_cannot_be_written_is_status_3(output: str) -> None:
    reading, writing = os.pipe()
    os.close(reading)
    with open("/dev/full", "wb") as full, open(writing, "wb") as closed:
        stdout = full if output == "full" else closed
        done = subprocess.run([*PROGRAM, *CHECK], env=clean_environment(), stdout=stdout, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr.count(b"\n")) == (3, 1)


def test_earlier_runs_in_the_history_are_judged_only_if_a_window_asks_for_them(tmp_path: Path) -> None:
    with Service(data_dir=tmp_path) as service:
        service.http.post("/api/v1/events", content=Stub("model").batch(span(990, 999, error="No."))).raise_for_status()
        gate = ["check", service.url, "--max-error-rate", "0"]
        until(lambda: main(gate) == 1)
        time.sleep(1)  # The history tells runs apart by the second.
        service.stop()
        service.start()
        assert (main(gate), main([*gate, "--window", "600"])) == (NO_TRAFFIC, 1)
