"""tritonserver's copies go to their request and tensor, and give round trips, in every backend."""

import json
import os
from collections import Counter

import pytest

from tests.gpu.backends_scenario import MODELS, REQUESTS, backends, inputs
from tests.support.replay import RECORDINGS, Replay

TRIPS = {
    "through_cpu": ("cpu_step", "cpu"),
    "shm_through_cpu": ("cpu_step", "cpu"),
    "through_python": ("cpu_step", "python"),
    "through_bare_python": ("cpu_step", "bare_python"),
    "with_operation": ("cpu_operation", "operation"),
    "with_first_operation": ("cpu_operation", "first_operation"),
    "operation": ("cpu_operation", "operation"),
    "batch_operation": ("cpu_operation", "batch_operation"),
    "with_host_output": ("cpu_output", "host_output"),
}


@pytest.fixture(scope="module", params=["recorded", "simulated", pytest.param("live", marks=pytest.mark.gpu)])
def run(request, tmp_path_factory):
    if request.param == "recorded":
        return Replay(RECORDINGS / "backends.jsonl.gz"), json.loads((RECORDINGS / "backends.json").read_text())
    if request.param == "live" and "COPY_ORACLE" not in os.environ:
        pytest.skip("needs COPY_ORACLE, which tests/gpu/servers.py describes")
    out = tmp_path_factory.mktemp("backends")
    observed = backends(out, out, simulated=request.param == "simulated")
    return Replay(out / "backends.jsonl.gz"), observed


def host_copies(trace):
    return [copy for span in trace["spans"] for copy in span["copies"] if copy["direction"] in ("h2d", "d2h")]


@pytest.mark.parametrize("model", MODELS)
def test_the_oracles_bytes_go_to_the_right_request(run, model):
    replay, observed = run
    traces, right = replay.of(model), Counter()
    assert len(traces) == REQUESTS
    for trace in traces:
        size = inputs(model, int(trace["request_id"]))["X"].nbytes
        assert {(copy["evidence"], copy["bytes"]) for copy in host_copies(trace)} <= {("measured", size)}
        for copy in host_copies(trace):
            right[copy["direction"]] += size
    assert right == observed["host_bytes"][model]
    assert bool(right) == (model not in ("shm_gpu", "shm_stays"))
    # The same number for each, so none has two requests' share and another none.
    assert len({len(host_copies(trace)) for trace in traces}) == 1


@pytest.mark.parametrize("model", [model for model in MODELS if model != "calls_cpu"])
def test_a_round_trip_is_found_where_there_is_one_and_nowhere_else(run, model):
    for trace in run[0].of(model):
        found = [(trip["cause"], trip["model"], trip["certainty"], trip["evidence"]) for trip in trace["round_trips"]]
        assert found == ([(*TRIPS[model], "observed", "measured")] if model in TRIPS else [])
        assert trace["possible_round_trips"] == [] and not trace["incomplete"]


@pytest.mark.parametrize("model", ["shm_gpu", "shm_stays"])
def test_cuda_shared_memory_causes_no_false_copy(run, model):
    for trace in run[0].of(model):
        assert host_copies(trace) == []
        assert {(seen["memory"], seen["device"]) for seen in trace["spans"][0]["tensors"]} == {("cuda_shm", "gpu:0")}


def test_each_copy_names_its_tensor_and_phase(run):
    (trace, *_) = run[0].of("with_operation")
    assert [(copy["model"], copy["direction"], copy["phase"], copy["tensor"]) for copy in host_copies(trace)] == [
        ("gpu", "h2d", "input", "X"),
        ("operation", "d2h", "compute", None),
        ("operation", "h2d", "compute", None),
        ("gpu", "d2h", "delivery", "Y"),
    ]
    staged = host_copies(run[0].of("batch_staged")[0])
    assert [(copy["phase"], copy["tensor"]) for copy in staged] == [("input", "X"), ("output", "Y")]


def test_the_findings_are_those_trips(run):
    # The scenario makes requests queue and wait for batches, by amounts that depend on the machine.
    on_time = ("queueing", "batch_delay", "serial_batch", "boundary_cost", "slow_tail")
    warnings = [found for found in run[0].findings if found["severity"] != "info" and found["rule"] not in on_time]
    assert {(finding["cause"], finding["model"]) for finding in warnings} == set(TRIPS.values())
    assert not any("from_dlpack" in finding["fix"] for finding in warnings if "python" not in finding["model"])
