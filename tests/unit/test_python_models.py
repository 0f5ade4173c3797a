"""Which models count as Python models, which are idle, and the advice on an output's shape."""

import json

import pytest

from tensorhop_app.structs.decoding import decode_batch
from tensorhop_app.structs.wire import Config, Tensor
from tensorhop_app.witnesses import assumed
from tests.support.batches import Stub, hub_with, span, tensor
from tests.support.hub import Scope


@pytest.mark.parametrize(
    ("backend", "runtime", "python"),
    [("python", "", True), ("vllm", "model.py", True), ("pytorch", "libtriton_pytorch.so", False), ("x", "", False)],
)
def test_a_python_based_backend_gets_its_inputs_as_any_python_model(backend, runtime, python):
    config, sent = Config(backend, "GPU", runtime=runtime), Tensor("X", "output", "FP32", (1,), 4, "gpu:0", 0)
    assert config.is_python == python
    placement = config.input_device(sent), assumed.output_device(config, "FP32")
    assert placement == (("cpu", None) if python else ("gpu:0", "gpu:0"))


def test_a_batch_from_before_runtime_was_sent_is_a_python_models():
    batch = Stub("llm", config={"backend": "vllm"}).batch()
    assert "runtime" not in json.loads(batch)["process"]["config"]
    config = decode_batch(batch).process.config
    assert (config.backend, config.is_python) == ("vllm", True)


def findings_of(rule, stub, *tensors):
    findings = hub_with(stub.batch(span(0, 1, tensors, probed=True))).findings(Scope())["findings"]
    return [finding for finding in findings if finding["rule"] == rule]


@pytest.mark.parametrize(("process", "idle"), [({}, True), ({"has_children": True}, False), ({"gpu": "H100"}, False)])
def test_a_gpu_instance_that_copies_nothing_is_idle_only_without_context_and_child(process, idle):
    stub = Stub("model", kind="GPU", **process)
    assert len(findings_of("expected_gpu", stub, tensor("X", "input"), tensor("Y", "output"))) == idle


@pytest.mark.parametrize(
    ("batch", "dims", "shape", "in_code", "in_config"),
    [
        (0, [-1, -1], (6,), "2 dimensions, of sizes (any, any); if it lacks only the first, `array[None]`", [-1]),
        (8, [-1], (6,), "2 dimensions, of sizes (batch, any); if it lacks only the first, `array[None]`", []),
        (8, [3], (1, 2, 3), "2 dimensions, of sizes (batch, 3).", [-1, -1]),
        (0, [2, 3], (6,), "2 dimensions, of sizes (2, 3).", [-1]),
        (8, [-1, 4], (1, 2, 5), "size 4 on axis 2.", [-1, -1]),
        (0, [4], (5,), "size 4 on axis 0.", [-1]),
    ],
)
def test_the_advice_on_a_shape_can_be_followed(batch, dims, shape, in_code, in_config):
    def found(dims):
        config = {"max_batch_size": batch, "outputs": [{"name": "Y", "dtype": "FP32", "dims": dims}]}
        return findings_of("output_mismatch", Stub("model", config=config), tensor("Y", "output", shape=shape))

    (finding,) = found(dims)
    assert finding["fix"].startswith(f"Return Y with {in_code}") and "Reshape" not in finding["fix"]
    assert f"`dims: {in_config or '[1] reshape { shape: [] }'}` in model/config.pbtxt" in finding["fix"]
    assert found(in_config) == []


@pytest.mark.parametrize(
    ("batch", "answers", "is_found"),
    [
        (8, [(1, 3)] * 3, True),
        (8, [(4, 3)] * 3, False),
        (8, [(1, 4)] * 3, False),
        (8, [(1, 3)] * 3 + [(7, 3)], False),
        (0, [(1, 3)] * 3, False),
    ],
    ids=["the_first_alone", "each", "a_score_for_each", "a_detector", "no_batches"],
)
def test_one_row_for_a_request_with_several(batch, answers, is_found):
    outputs = [{"name": "Y", "dtype": "FP32", "dims": [-1] if batch else [-1, -1]}]
    stub = Stub("model", config={"max_batch_size": batch, "outputs": outputs})
    tensors = ([tensor("X", "input", shape=(4, 9)), tensor("Y", "output", shape=shape)] for shape in answers)
    found = hub_with(stub.batch(*(span(n, n + 1, both) for n, both in enumerate(tensors)))).findings(Scope())
    assert [one["cause"] for one in found["findings"] if one["rule"] == "output_mismatch"] == ["rows"] * is_found
    assert ("one row of Y" in found["verdict"]["text"]) == is_found
