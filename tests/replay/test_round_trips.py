"""Round trips, and what is not one, as a real GPU shows them."""

import pytest

from tests.gpu.scenarios import CAUSES, PIPELINES
from tests.support.reading import edge_of, span_of
from tests.support.replay import RECORDINGS, Replay

SLOW = {
    "forced_cpu_input": ("detect_forced_cpu_input", "FRAME", 11059200, "same_size", "detect_forced_cpu_input"),
    "preferred_memory": ("pipeline_preferred_memory", "CROPS", 4816896, "same_size", "crop"),
    "model_code": ("crop_model_code", "FRAME", 11059200, "after_host_work", "crop_model_code"),
    "cpu_step": ("crop_cpu_step", "FRAME", 11059200, "after_host_work", "crop_cpu_step"),
}
EXAMPLES = [
    ("examples", "examples"),
    ("examples", "examples_concurrent"),
    ("degraded", "stubs_only"),
    ("degraded", "unprobed"),
]


def host_copies(span):
    return [(c["direction"], c["tensor"], c["by"]) for c in span["copies"] if c["direction"] in ("h2d", "d2h")]


@pytest.mark.parametrize("recording", EXAMPLES, ids=lambda names: names[1])
@pytest.mark.parametrize("cause", CAUSES)
def test_each_slow_example_shows_its_round_trip(runs, recording, cause):
    replay = runs.replay(*recording)
    *expected, callee = SLOW[cause]
    traces = replay.of(f"pipeline_{cause}")
    for trace in traces:
        (trip,) = trace["round_trips"]
        assert [trip[key] for key in ("cause", "model", "tensor", "bytes", "returned")] == [cause, *expected]
    edge = edge_of(replay.hub.graph(replay.scope), f"pipeline_{cause}", callee)
    assert (edge["calls"], edge["causes"]) == (len(traces), {cause: len(traces)})


@pytest.mark.parametrize("recording", EXAMPLES, ids=lambda names: names[1])
def test_the_fixed_twin_shows_none(runs, recording):
    assert not any(trace["round_trips"] for trace in runs.replay(*recording).of("pipeline"))


def test_the_twins_agree_and_only_the_slow_ones_have_findings(runs):
    digests = runs.observed("examples")["outputs"]
    assert digests == dict.fromkeys(PIPELINES, digests["pipeline"])
    findings = runs.replay("examples").findings
    assert sorted((f["rule"], f["cause"], f["model"]) for f in findings) == sorted(
        [("host_round_trip", cause, SLOW[cause][0]) for cause in CAUSES]
        + [("host_round_trip", "model_code", "torch_segment")]
    )


@pytest.mark.parametrize("scenario", ["examples", "pytorch_run"])
def test_the_pytorch_example_shows_its_trip_and_its_loop_is_left_alone(runs, scenario):
    replay = runs.replay(scenario)
    for trace in replay.of("torch_pipeline"):
        (trip,) = trace["round_trips"]
        assert (trip["model"], trace["possible_round_trips"]) == ("torch_segment", [])
        assert "maps" in trip["way"] and "cv2.GaussianBlur" in trip["way"]
        assert [step["line"] for step in trip["path"]] == [f"torch_segment/1/model.py:{n}" for n in (23, 24, 25)]
    assert not [finding for finding in replay.findings if finding["model"] == "torch_embed"]


def test_without_the_probe_copies_are_inferred_and_the_status_says_why(runs):
    replay = runs.replay("degraded", "stubs_only")
    download, upload = span_of(replay.of("pipeline_forced_cpu_input")[0], "detect_forced_cpu_input")["copies"][:2]
    assert (download["evidence"], download["duration_ns"], upload["evidence"]) == ("inferred", None, "measured")
    assert "tensorhop run" in replay.hub.status(replay.scope)["servers"][0]["probe"]["remedy"]

    replay = runs.replay("degraded", "unprobed")
    copies = [copy for trace in replay.traces for span in trace["spans"] for copy in span["copies"]]
    assert {copy["evidence"] for copy in copies} == {"inferred"}
    by_helpers = span_of(replay.of("pipeline_model_code")[0], "crop_model_code")["copies"]
    assert [(c["direction"], c["estimated"], c["duration_ns"] > 0) for c in by_helpers[1:]] == [
        ("d2h", True, True),
        ("h2d", True, True),
    ]


@pytest.mark.parametrize(
    ("sender", "receiver", "copies"),
    [
        ("cpu", "cpu", []),
        ("cpu", "gpu", [("h2d", "X", "model")]),
        ("gpu", "cpu", [("d2h", "X", "model")]),
        ("gpu", "gpu", []),
    ],
)
def test_a_dlpack_hand_over(runs, sender, receiver, copies):
    for trace in runs.replay("cases").of(f"dlpack_{sender}_{receiver}"):
        first, second = span_of(trace, f"from_{sender}"), span_of(trace, f"to_{receiver}")
        given, (taken, result) = first["tensors"][-1], second["tensors"]
        assert [tensor["device"][:3] for tensor in (given, taken, result)] == [sender, sender, receiver]
        assert (given["zero_copy"], taken["zero_copy"]) == (True, not copies)
        assert (host_copies(first), host_copies(second), trace["round_trips"]) == ([], copies, [])


@pytest.mark.parametrize(
    ("model", "directions"),
    [
        ("upload", "h2d d2h"),
        ("last_download", "h2d d2h"),
        ("scalar", "h2d d2h h2d d2h"),
        ("constant_after_download", "h2d d2h h2d d2h"),
        ("second_input", "h2d d2h h2d d2h"),
    ],
)
def test_what_is_not_a_round_trip(runs, model, directions):
    for trace in runs.replay("cases").of(model):
        assert [copy[0] for copy in host_copies(trace["spans"][0])] == directions.split()
        assert trace["round_trips"] == []


@pytest.mark.parametrize(
    ("model", "culprit", "returned"),
    [
        ("unchanged", "unchanged", "same_size"),
        ("with_helpers", "helpers", "same_size"),
    ],
)
def test_round_trips_inside_a_model(runs, model, culprit, returned):
    for trace in runs.replay("cases").of(model):
        seen = [(trip["cause"], trip["model"], trip["returned"], trip["evidence"]) for trip in trace["round_trips"]]
        assert seen == [("model_code", culprit, returned, "measured")]


def test_a_python_model_that_does_not_report_has_only_possible_trips(runs):
    for trace in runs.replay("cases").of("calls_other_backend"):
        assert (trace["round_trips"], [trip["model"] for trip in trace["possible_round_trips"]]) == (
            [],
            ["other_backend"],
        )


def test_a_recording_of_the_release_is_graded_on_what_it_holds():
    findings = Replay(RECORDINGS / "released" / "examples.jsonl.gz").findings
    assert {f["cause"]: (f["certainty"], f["severity"], f["edits"]) for f in findings} == {
        **dict.fromkeys(CAUSES, ("observed", "warning", [])),
        "model_code": ("possible", "info", []),
    }
    cases = Replay(RECORDINGS / "released" / "cases.jsonl.gz")
    counts = {
        model: {(len(trace["round_trips"]), len(trace["possible_round_trips"])) for trace in cases.of(model)[1:]}
        for model in ("unchanged", "second_input", "constant_after_download")
    }
    assert counts == {"unchanged": {(0, 1)}, "second_input": {(0, 0)}, "constant_after_download": {(0, 0)}}


def test_an_ensemble_called_with_no_id(runs):
    slow, fixed = (runs.replay("no_id", f"ensemble_{name}_no_id") for name in ("slow", "fixed"))
    edge = edge_of(slow.hub.graph(slow.scope), "upload", "forced")
    assert (edge["kind"], edge["calls"], edge["causes"]) == ("ensemble", 20, {"forced_cpu_input": 20})
    assert [(tensor["from_device"], tensor["device"]) for tensor in edge["tensors"]] == [("gpu:0", "cpu")]
    graph = fixed.hub.graph(fixed.scope)
    assert [(t["from_device"], t["device"]) for t in edge_of(graph, "upload", "allowed")["tensors"]] == [
        ("gpu:0", "gpu:0")
    ]
    assert not any(edge["round_trips"] for edge in graph["edges"]) and fixed.findings == []
