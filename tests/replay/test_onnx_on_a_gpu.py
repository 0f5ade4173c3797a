"""NVIDIA's ONNX Runtime backend on a GPU, with an operation for the CPU first, in the middle and last."""

import json

import pytest

from tests.gpu.onnx_scenario import REQUESTS, STEPS
from tests.support.replay import RECORDINGS, Replay

TRIPS = {
    "through_cpu": ("cpu_step", "cpu"),
    "with_first": ("cpu_operation", "first"),
    "with_middle": ("cpu_operation", "middle"),
    "with_last": ("cpu_operation", "last"),
    "last_ends": ("cpu_operation", "last"),
}


@pytest.fixture(scope="module")
def replay():
    return Replay(RECORDINGS / "onnx_runtime.jsonl.gz")


@pytest.mark.parametrize("model", STEPS)
def test_each_request_has_the_oracles_copies_and_its_round_trip(replay, model):
    oracle = json.loads((RECORDINGS / "onnx_runtime.json").read_text())["oracle"][model]
    traces = {trace["request_id"]: trace for trace in replay.of(model)}
    assert len(traces) == len(oracle) == REQUESTS
    for number, seen in enumerate(oracle):
        trace = traces[f"{model}-{number}"]
        copies = [copy for span in trace["spans"] for copy in span["copies"] if copy["direction"] != "d2d"]
        assert [[copy["direction"], copy["bytes"]] for copy in copies] == [copy[:2] for copy in seen]
        comes_back = "d2h h2d" in " ".join(direction for direction, *_ in seen)
        found = [(trip["cause"], trip["model"], trip["certainty"]) for trip in trace["round_trips"]]
        assert found == ([(*TRIPS[model], "observed")] if comes_back else [])
        assert trace["possible_round_trips"] == [] and not trace["incomplete"]


def test_an_operation_is_to_be_replaced_and_only_a_step_to_be_moved(replay):
    trips = [found for found in replay.findings if found["rule"] != "non_finite"]
    assert {(found["cause"], found["model"]) for found in trips} == set(TRIPS.values())
    for found in trips:
        assert found["severity"] == "warning" and "tensorhop run" not in found["fix"]
        assert (" move " in found["fix"]) == (found["cause"] == "cpu_step")


def test_nan_that_reaches_the_host_only_in_the_answer_is_traced_to_its_stretch(replay):
    (found,) = [found for found in replay.findings if found["rule"] == "non_finite"]
    assert (found["severity"], found["model"], found["share"]) == ("critical", "after", 1)
    assert "there or in gpu, negative_root, whose" in found["summary"]
    to_clients = {
        pipeline["model"]: wire["non_finite"]
        for pipeline in replay.hub.pipelines(replay.scope)["pipelines"]
        for wire in pipeline["wires"]
        if wire["target"] is None
    }
    assert to_clients == {model: int(model == "spoiled") for model in STEPS}
