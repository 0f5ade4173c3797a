"""Measured copies against CUPTI's record of the same server."""

from collections import Counter
from statistics import median

import pytest

from tests.gpu.scenarios import ELEMENTS, PIPELINES
from tests.support.reading import span_of

MODELS = [("examples", model) for model in PIPELINES]
MODELS += [("measured", model) for model in ("pytorch", "ensemble_slow", "ensemble_fixed", "two_instances")]


def host_copies(trace):
    copies = [copy for span in trace["spans"] for copy in span["copies"] if copy["evidence"] == "measured"]
    on_host = sorted((copy for copy in copies if copy["direction"] in ("h2d", "d2h")), key=lambda c: c["start_ns"])
    return [(copy["direction"], copy["bytes"], copy["duration_ns"], copy["pinned"]) for copy in on_host]


def sizes(copies):
    return [(direction, size) for direction, size, *_ in copies]


@pytest.mark.parametrize(("scenario", "model"), MODELS)
def test_counts_bytes_and_times_equal_the_oracles(runs, scenario, model):
    expected = runs.observed(scenario)["oracle"][model]
    seen = [host_copies(trace) for trace in runs.replay(scenario, f"{scenario}_timed").of(model)]
    assert list(map(sizes, seen)) == list(map(sizes, expected))
    for position, (direction, size) in enumerate(sizes(expected[0])):
        if size >= 4 * 2**20:
            ours, theirs = (median(copies[position][2] for copies in side) for side in (seen, expected))
            print(f"{model} {direction} {size}: {ours / theirs:.3f} of the oracle's {theirs / 1000:.0f} µs")
            # Ours also covers handing the copy to the GPU, and for pageable memory the driver's staging.
            assert 0 <= ours - theirs <= (40_000 if seen[0][position][3] else 400_000)


@pytest.mark.parametrize(("scenario", "model"), MODELS)
def test_at_a_concurrency_of_eight_bytes_go_to_the_right_request(runs, scenario, model):
    expected = sizes(runs.observed(scenario)["oracle"][model][0])
    right = whole = 0
    for trace in runs.replay(scenario, f"{scenario}_concurrent").of(model):
        scale = trace["spans"][0]["tensors"][0]["bytes"] / (4 * ELEMENTS) if scenario == "measured" else 1
        own = Counter((direction, round(size * scale)) for direction, size in expected)
        seen = Counter(sizes(host_copies(trace)))
        assert not seen - own, "a copy was given to the wrong request"
        right += sum(size for _, size in seen.elements())
        whole += sum(size for _, size in own.elements())
    print(f"{model}: {right / whole:.1%} of bytes")
    assert right >= 0.95 * whole


def test_a_copy_has_the_users_line_its_memory_its_rate_and_its_wait(runs):
    upload, download = runs.replay("measured", "measured_timed").of("pytorch")[0]["spans"][0]["copies"][:2]
    assert (upload["tensor"], upload["pinned"]) == ("X", False)
    assert upload["line"].startswith("pytorch/1/model.py:") and ".cuda()" in upload["code"]
    assert download["code"] == "host = (x * 2).cpu()" and download["wait_ns"] >= 0
    assert download["gb_per_s"] == pytest.approx(download["bytes"] / download["duration_ns"], abs=0.001)
    assert span_of(runs.replay("examples").of("pipeline")[0], "preprocess")["copies"][0]["pinned"]


def test_in_a_batch_each_copy_is_under_its_own_request(runs):
    spans = [trace["spans"][0] for trace in runs.replay("cases").of("batched")]
    assert len(spans) == 16 and max(span["batch_size"] for span in spans) > 1
    for span in spans:
        size = span["tensors"][0]["bytes"]
        assert [(c["direction"], c["bytes"], c["shared"]) for c in span["copies"]] == [
            ("h2d", size, False),
            ("d2h", size, False),
        ]


def test_streams_and_dtypes_on_the_gpu(runs):
    copies = span_of(runs.replay("streams").of("reads_stream")[0], "streams")["copies"]
    assert [(copy["direction"], copy["tensor"]) for copy in copies] == [("h2d", "X"), *[("d2d", "Y")] * 3]
    outputs = span_of(runs.replay("cases").of("reads_dtypes")[0], "dtypes")["tensors"][1:]
    assert [(t["dtype"], t["bytes"], t["device"]) for t in outputs] == [
        (dtype, size, "gpu:0") for dtype, size in (("BF16", 8), ("FP16", 8), ("BOOL", 4), ("INT64", 32))
    ]


@pytest.mark.parametrize("model", PIPELINES)
def test_among_unsampled_requests_a_sampled_one_gets_its_own_copies_and_no_others(runs, model):
    def copies(trace):
        found = ((span["model"], copy) for span in trace["spans"] for copy in span["copies"])
        return Counter((model, copy["direction"], copy["bytes"], copy["evidence"]) for model, copy in found)

    expected = runs.replay("examples").of(model)[0]
    traces = [trace for trace in runs.replay("sampled").of(model) if not trace["partial"]]
    assert 3 <= len(traces) < 20 and {trace["weight"] for trace in traces} == {2}
    for trace in traces:
        assert copies(trace) == copies(expected)
