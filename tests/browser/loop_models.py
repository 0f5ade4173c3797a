"""Two CPU models for a real Triton: `outer` calls `inner` once for each element of X, and fails on a negative one."""

import numpy as np

from tests.support.repository import Repository

_HEAD = """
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
        Repository(folder).source(name, _HEAD + body)
    return folder
