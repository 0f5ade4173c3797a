"""A result that is left in a client's shared memory, on the simulated GPU. tests/replay has it from a real one."""

import pytest

from tests.gpu.lost_write_scenario import REQUESTS, lost_write
from tests.support.replay import Replay


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("lost_write")
    return lost_write(out, out, simulated=True)["added"], Replay(out / "lost_write.jsonl.gz").findings


@pytest.mark.parametrize("memory", ["cuda", "system"])
def test_the_client_gets_the_result_only_as_an_output(run, memory):
    added = {fate: run[0][f"host_{fate} {memory}"] for fate in ("lost", "fixed", "apart")}
    assert added == {"lost": [[0]] * REQUESTS, "fixed": [[1]] * REQUESTS, "apart": [[1]] * REQUESTS}


def test_each_lost_write_is_critical_and_its_twins_are_quiet(run):
    found = [finding for finding in run[1] if finding["rule"] in ("lost_write", "output_mismatch")]
    found = [finding for finding in found if finding["model"].count("_") == 1]
    assert sorted((f["model"], f["rule"], f["cause"], f["severity"], f["count"]) for f in found) == [
        ("gpu_lost", "lost_write", "cuda_shm", "critical", REQUESTS),
        ("host_lost", "lost_write", "cuda_shm", "critical", REQUESTS),
        ("host_lost", "lost_write", "system_shm", "critical", REQUESTS),
        ("host_reading", "output_mismatch", None, "warning", 2 * REQUESTS),
    ]


@pytest.mark.parametrize(("model", "severity"), [("host_renamed_lost", "critical"), ("host_undeclared_lost", "info")])
def test_a_write_is_lost_whatever_outputs_the_model_declares(run, model, severity):
    assert run[0][f"{model} system"] == run[0][f"{model} cuda"] == [[0]] * REQUESTS
    found = [(f["cause"], f["severity"]) for f in run[1] if (f["rule"], f["model"]) == ("lost_write", model)]
    assert sorted(found) == [("cuda_shm", severity), ("system_shm", severity)]
