"""From a copy in a real stub, through the probe and the source, to a graded finding. Only the GPU is a stand-in."""

import os
import sys

import numpy as np
import pytest

from tensorhop.common.processes import command_line
from tensorhop.tap.locate import preloaded
from tests.support import mock_gpu
from tests.support.edits import apply_edits
from tests.support.machine import stub_pythons
from tests.support.reading import traces_with
from tests.support.repository import Repository
from tests.support.service import Service
from tests.support.tap_process import collectors
from tests.support.triton import Triton

HEAD = "frames = get(request).as_numpy()\nx = up(frames) * 2\n"
TAIL = '\nreturn pb_utils.Tensor("Y", (x * 5).cpu().numpy())'
BODIES = {
    "blurs": "maps = x.cpu().numpy()\nmaps = np.sqrt(maps)\nx = up(maps)",
    "clamps": "x = x.cpu()\nx = torch.clamp(x, 0, 1)\nx = x.cuda()",
    "unchanged": "x = eval('x.cpu()').cuda()",
    "same_content_by_accident": "logged = up(frames + 1).cpu()\nx = up(eval('frames + 1'))",
    "batches": "parts = [(up(frames[n::2] + 1) * 2).cpu() for n in range(2)]",
    "gathers": "x = up(np.concatenate([(x * n).cpu().numpy() for n in range(1, 4)]))",
    "chooses": "x = up(frames[np.argsort(x.cpu().numpy())])",
    "either": "host = x.cpu().numpy()\nx = up((host if request.request_id() else frames) + 1)",
    "generates": "vendor.generate(x)",
    "smooths": "x = vendor.smooth(x)",
    "encodes": "x = up(vendor.encode(x) + 1)",
    "hands_on": 'x = up(first(bls("uploads", pb_utils.Tensor("X", x.cpu().numpy() + 1)).exec()).as_numpy())',
    "hands_on_other": 'logged = x.cpu()\nbls("uploads", pb_utils.Tensor("X", frames + 1)).exec()',
    "uploads": "pass",
}


def serve(repository, env, models):
    with Service() as service, Triton(repository, {**env, "TENSORHOP_URL": service.url}) as triton:
        inputs = [{"X": np.random.default_rng(seed).random(2**18, np.float32)} for seed in range(3)]
        outputs = {model: [triton.infer(model, x)["Y"].tobytes() for x in inputs] for model in models}
        traces = {trace["model"]: trace for trace in traces_with(service, 3 * len(models))}
        return traces, service.get("/api/v1/findings"), outputs, service.metric("tensorhop_round_trips_total")


def write(path, top, **bodies):
    repository = Repository(path)
    for name, body in bodies.items():
        repository.model(name, HEAD + body + TAIL, top=top, mixin=True)
    return repository


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    return mock_gpu.install(tmp_path_factory.mktemp("gpu"))


@pytest.fixture(scope="module")
def served(tmp_path_factory, gpu):
    return serve(write(tmp_path_factory.mktemp("models"), gpu[1], **BODIES), gpu[0], list(BODIES))


def findings_in(served, model):
    return [
        finding for finding in served[1]["findings"] if finding["model"] == model and finding["rule"] != "slow_python"
    ]


@pytest.mark.parametrize(
    ("model", "certain", "possible", "found"),
    [
        ("blurs", ["traced"], 0, [("host_round_trip", "warning")]),
        ("clamps", ["traced"], 0, [("host_round_trip", "warning")]),
        ("unchanged", ["observed"], 0, [("host_round_trip", "warning")]),
        ("same_content_by_accident", [], 1, [("possible_round_trip", "info")]),
        ("batches", [], 0, []),
        ("gathers", ["traced"], 0, [("host_round_trip", "warning")]),
        ("chooses", ["traced"], 0, [("host_round_trip", "warning")]),
        ("either", [], 1, [("possible_round_trip", "info")]),
        ("generates", [], 0, [("sync_stall", "info")]),
        ("smooths", [], 1, [("possible_round_trip", "info")]),
        ("encodes", ["traced"], 0, [("host_round_trip", "warning")]),
        ("hands_on_other", [], 0, []),
    ],
)
def test_each_is_graded_on_its_evidence(served, model, certain, possible, found):
    trace = served[0][model]
    assert ([trip["certainty"] for trip in trace["round_trips"]], len(trace["possible_round_trips"])) == (
        certain,
        possible,
    )
    rules = [(f["rule"], f["severity"]) for f in findings_in(served, model)]
    assert rules == found


def test_only_the_certain_ones_are_counted(served):
    assert served[3] == 3 * sum(len(trace["round_trips"]) for trace in served[0].values())


def test_the_way_is_shown(served):
    (trip,) = served[0]["blurs"]["round_trips"]
    assert [step["code"] for step in trip["path"]] == [
        *BODIES["blurs"].splitlines(),
        "return torch.from_numpy(array).cuda()",
    ]
    first = int(trip["line"].rpartition(":")[2])
    assert trip["way"] == f"`maps` leaves the GPU at line {first}, passes `np.sqrt`, and returns at line {first + 2}."
    (finding,) = findings_in(served, "blurs")
    assert finding["summary"].startswith(trip["way"]) and finding["path"] == trip["path"]
    assert "`np.sqrt`; do that in PyTorch" in finding["advice"] and finding["edits"] == []
    assert finding["saving_is_upper_bound"]


def test_downloads_that_return_together_are_one_trip(served):
    (trip,) = served[0]["gathers"]["round_trips"]
    assert (trip["bytes"], trip["returned"]) == (3 * 2**20, "same_size")


def test_a_download_that_only_steers_promises_nothing(served):
    (finding,) = findings_in(served, "chooses")
    assert "only chooses" in finding["summary"] and (finding["saving_ns"], finding["edits"]) == (None, [])


def test_a_librarys_copy_is_named_as_its_own(served):
    assert all("vendor" in findings_in(served, model)[0]["summary"] for model in ("generates", "smooths", "encodes"))


def test_data_is_followed_through_a_callee_and_back(served):
    trips = served[0]["hands_on"]["round_trips"]
    assert [(trip["model"], trip["certainty"]) for trip in trips] == [("hands_on", "traced"), ("uploads", "observed")]
    assert [step["line"].split("/")[0] for step in trips[0]["path"]][:: len(trips[0]["path"]) - 1] == [
        "hands_on",
        "uploads",
    ]


def test_an_edit_applies_and_a_finding_outlives_moved_lines_and_new_names(served, gpu, tmp_path):
    moved = "\n\n" + BODIES["blurs"].replace("maps", "features")
    repository = write(tmp_path, gpu[1], clamps=BODIES["clamps"], blurs=moved)
    (finding,) = findings_in(served, "clamps")
    assert [(edit["before"], edit["after"]) for edit in finding["edits"]] == [("x = x.cpu()", "")]
    apply_edits(repository.path, [finding])
    after = serve(repository, gpu[0], ["clamps", "blurs"])
    assert after[2]["clamps"] == served[2]["clamps"] and findings_in(after, "clamps") == []
    (old,), (new,) = (findings_in(run, "blurs") for run in (served, after))
    assert old["id"] == new["id"] and old["line"] != new["line"]


def test_a_collector_of_another_python_has_the_stubs_own_follow_the_source(tmp_path, gpu, monkeypatch):
    python = min(stub_pythons(), key=lambda path: path == os.path.realpath(sys.executable))  # or this, if it is alone
    monkeypatch.setattr(
        "tests.support.triton.preloaded", lambda *given: preloaded(*given) | {"TENSORHOP_TAP_PYTHON": python}
    )
    repository = write(tmp_path, gpu[1], blurs=BODIES["blurs"])
    with Service() as service, Triton(repository, {**gpu[0], "TENSORHOP_URL": service.url}, tap=True) as triton:
        triton.infer("blurs", {"X": np.random.default_rng(0).random(2**16, np.float32)})
        (trip,) = traces_with(service, 1)[0]["round_trips"]
        assert [command_line(pid)[0] for pid in collectors(triton.pid)] == [python]
    assert trip["certainty"] == "traced" and "np.sqrt" in trip["way"]
