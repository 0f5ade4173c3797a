"""Every kind of copy on a real driver, against CUPTI in the same process. tests/unit has them on a simulated one."""

import json
import os
import subprocess
import sys
from collections import Counter

import pytest

from tensorhop.probe import states

pytestmark = pytest.mark.gpu
KINDS = ["linear", "behind_kernels", "squares_and_cubes", "own_streams", "batch", "graph"]


def every_copy(kinds, **env):
    command = [sys.executable, "-m", "tests.gpu.every_copy", *kinds]
    found = json.loads(subprocess.check_output(command, env=os.environ | env, timeout=300))
    assert (found["state"], found["lost"]) == (states.ON, 0)
    return found["seen"]


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """For each kind, our copies and the oracle's."""
    if "COPY_ORACLE" not in os.environ:
        pytest.skip("needs COPY_ORACLE, which tests/gpu/servers.py describes")
    log = tmp_path_factory.mktemp("oracle") / "copies.jsonl"
    seen = every_copy(KINDS, CUDA_INJECTION64_PATH=os.environ["COPY_ORACLE"], COPY_ORACLE_LOG=str(log))
    logged = sorted(map(json.loads, log.read_text().splitlines()), key=lambda copy: copy["start_ns"])
    return {
        kind: (
            sorted(one["copies"], key=lambda copy: copy["asked_ns"]),
            [copy for copy in logged if one["times"][0] <= copy["start_ns"] <= one["times"][1]],
        )
        for kind, one in seen.items()
    }


def facts(copies, *names):
    return [[copy[name] for name in names] for copy in copies]


@pytest.mark.parametrize("kind", ["linear", "behind_kernels", "own_streams", "graph"])
def test_each_copy_is_the_oracles(both, kind):
    ours, theirs = (sorted(facts(copies, "direction", "bytes", "pinned")) for copies in both[kind])
    assert ours == theirs != []


def test_squares_cubes_and_arrays_have_the_oracles_sizes(both):
    ours, theirs = both["squares_and_cubes"]
    assert facts(ours, "bytes") == facts(theirs, "bytes")
    assert [copy["direction"] for copy in ours] == ["h2d", "d2h"] * 2


def test_a_batch_has_each_of_its_copies_which_the_oracle_sees_merged(both):
    ours, theirs = both["batch"]
    assert Counter(map(tuple, facts(ours, "direction", "bytes"))) == {("h2d", 4096): 8}
    assert sum(copy["bytes"] for copy in theirs) == 8 * 4096


def test_a_transfer_begins_when_the_oracle_says_so_and_not_when_it_was_asked_for(both):
    for ours, theirs in zip(*both["behind_kernels"], strict=True):
        print(ours["direction"], ours["bytes"], ours["start_ns"] - theirs["start_ns"], ours["duration_ns"], theirs)
        assert abs(ours["start_ns"] - theirs["start_ns"]) < 3e6 and ours["duration_ns"] < 5e6
        assert ours["direction"] == "h2d" or ours["start_ns"] - ours["asked_ns"] > 10e6


def test_torch_profiler_and_the_probe_both_see_a_copy():
    assert facts(every_copy(["profiled"])["profiled"]["copies"], "direction", "bytes") == [["h2d", 4096], ["d2h", 4096]]
