import json
import os

import pytest

from tensorhop_app.resources import gpu_recording
from tests.support.replay import RECORDINGS, Replay


class Runs:
    """What the scenarios gave: on this machine's GPU, or as recorded on one."""

    def __init__(self, folder):
        self._folder = folder
        self._replays = {}

    def observed(self, scenario):
        if self._folder != RECORDINGS and not (self._folder / f"{scenario}.json").exists():
            from tests.gpu import scenarios

            if scenario in ("examples", "measured", "corpus") and "COPY_ORACLE" not in os.environ:
                pytest.skip("needs COPY_ORACLE, which tests/gpu/servers.py describes")
            scenarios.run(scenario, self._folder)
        return json.loads((self._folder / f"{scenario}.json").read_text())

    def replay(self, scenario, name=None):
        self.observed(scenario)
        path = self._folder / f"{name or scenario}.jsonl.gz"
        if path not in self._replays:
            self._replays[path] = Replay(gpu_recording() if path == RECORDINGS / "examples.jsonl.gz" else path)
        return self._replays[path]


@pytest.fixture(scope="session", params=["recorded", pytest.param("live", marks=pytest.mark.gpu)])
def runs(request, tmp_path_factory):
    return Runs(RECORDINGS if request.param == "recorded" else tmp_path_factory.mktemp("gpu"))
