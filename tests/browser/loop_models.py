"""Two CPU models for a real Triton: `outer` calls `inner` once for each element of X, and fails on a negative one."""

import numpy as np

_CONFIG = """
backend: "python"
input [{ name: "X", data_type: TYPE_FP32, dims: [-1] }]
output [{ name: "Y", data_type: TYPE_FP32, dims: [-1] }]
instance_group [{ kind: KIND_CPU }]
"""
_HEAD = """
import triton_python_backend_utils as pb_utils
from tensorhop import TensorHopMixin

class TritonPythonModel(TensorHopMixin):
    def execute(self, requests):
        return [self.answer(request.inputs()[0]) for request in requests]

    def answer(self, x):
"""
_BODIES = {
    "inner": """
        return pb_utils.InferenceResponse([pb_utils.Tensor("Y", 2 * x.as_numpy())])
""",
    "outer": """
        if x.as_numpy().min() < 0:
            return pb_utils.InferenceResponse([], pb_utils.TritonError("X is negative"))
        for _ in x.as_numpy():
            response = pb_utils.InferenceRequest(model_name="inner", inputs=[x], requested_output_names=["Y"]).exec()
        return pb_utils.InferenceResponse(response.output_tensors())
""",
}

FAILING = {"X": np.array([-1], np.float32)}


def calls(count):
    return {"X": np.ones(count, np.float32)}


def write_repository(folder):
    for name, body in _BODIES.items():
        (folder / name / "1").mkdir(parents=True)
        (folder / name / "1" / "model.py").write_text(_HEAD + body)
        (folder / name / "config.pbtxt").write_text(_CONFIG)
    return folder
