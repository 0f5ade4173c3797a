"""Stubs that number their GPUs otherwise than their server, on a host with several."""

import pytest

from tensorhop.stub import gpu_numbers
from tests.support.batches import Stub, call, copy, hub_with, span, tensor, traces_of
from tests.support.hub import Scope


@pytest.mark.parametrize(
    ("own", "servers", "count", "numbers"),
    [
        (None, None, 2, []),
        ("1", "1", 1, []),
        ("1", None, 1, [1]),
        ("1", None, None, [1]),
        ("1", None, 2, []),  # set after CUDA was initialised
        ("0", None, 1, []),
        ("1, 0", None, 2, [1, 0]),
        ("1,7", None, 1, [1]),
        ("1,-1,0", None, None, [1]),
        ("", None, None, []),
        ("3", "2,3", 1, [1]),
        ("1", "2,3", 1, [None]),
        (None, "1", 2, [None, 0]),
        ("GPU-b", "GPU-a,GPU-b", 1, [1]),
        ("GPU-b", None, 1, [None]),
    ],
)
def test_translation(own, servers, count, numbers):
    assert gpu_numbers.translate(own, servers, count) == numbers


def test_the_variable_counts_only_until_cuda_is_initialised(monkeypatch):
    monkeypatch.setattr(gpu_numbers, "_inherited", lambda: None)
    monkeypatch.setattr(gpu_numbers.cuda, "gpu_count", lambda: None)
    numbers = gpu_numbers.GpuNumbers()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    monkeypatch.setattr(gpu_numbers.cuda, "gpu_count", lambda: 1)
    assert numbers.in_server() == [1]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    assert numbers.in_server() == [1]


def crossings(hub):
    return [finding["summary"] for finding in hub.findings(Scope())["findings"] if finding["rule"] == "cross_gpu"]


@pytest.mark.parametrize(
    ("numbers", "works_on"), [([1], None), ([1, 0], None), ([None], None), ([], "gpu:0"), ([2], "gpu:2")]
)
def test_an_instance_on_gpu_1_that_works_on_its_own_device_0(numbers, works_on):
    work = span(0, 9, [tensor("X", "input"), tensor("Y", "output", "gpu:0", 8)], copies=[copy("h2d", 2**22, 1)])
    hub = hub_with(Stub("model", kind="GPU", device_id=1, gpu_numbers=numbers).batch(work))
    wrong = f"The instance of model that Triton placed on gpu:1 works on {works_on}."
    assert crossings(hub) == ([wrong] if works_on else [])


@pytest.mark.parametrize(
    ("caller", "sent", "callee", "received", "move"),
    [
        ([1], "gpu:0", [], "gpu:1", None),
        ([], "gpu:1", [1], "gpu:0", None),
        ([], "gpu:1", [1], "gpu:1", None),
        ([], "gpu:1", [1, 0], "gpu:1", None),
        ([1], "gpu:0", [1], "gpu:0", None),
        ([1], "gpu:0", [], "gpu:0", "gpu:1 in top to gpu:0"),
        ([], "gpu:0", [1], "gpu:0", "gpu:0 in top to gpu:1"),
        ([1], "gpu:0", [2], "gpu:0", "gpu:1 in top to gpu:2"),
    ],
)
def test_an_edge(caller, sent, callee, received, move):
    made = call("callee", 1, 9)
    top = span(0, 10, [tensor("X", "call_input", sent, 1, call=0)], [made])
    tensors = [tensor("X", "input", received, 2), tensor("Y", "output", received, 8, same_as=0)]
    hub = hub_with(
        Stub("top", gpu_numbers=caller).batch(top),
        Stub("callee", config={"gpu_inputs": True}, gpu_numbers=callee).batch(span(2, 8, tensors, (), top, made)),
    )
    assert crossings(hub) == ([f"X (4 MiB) moves from {move} in callee."] if move else [])
    seen = traces_of(hub)[0]["spans"][1]
    assert [copy["direction"] for copy in seen["copies"]].count("p2p") == bool(move)
    assert seen["tensors"][0]["device"] == seen["tensors"][1]["device"]
