"""A repository of two Python models that know nothing of tensorhop: `outer` calls `inner`, which doubles X."""

import numpy as np

X = {"X": np.array([1, 2, 3], np.float32)}

_CONFIG = """
backend: "python"
input [{ name: "X", data_type: TYPE_FP32, dims: [-1] }]
output [{ name: "Y", data_type: TYPE_FP32, dims: [-1] }]
instance_group [{ kind: KIND_CPU }]
"""
_INNER = """
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        doubled = [2 * request.inputs()[0].as_numpy() for request in requests]
        return [pb_utils.InferenceResponse([pb_utils.Tensor("Y", values)]) for values in doubled]

    def finalize(self):
        print("inner was finalized", flush=True)
"""
_OUTER = """
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        calls = [
            pb_utils.InferenceRequest(model_name="inner", inputs=request.inputs(), requested_output_names=["Y"])
            for request in requests
        ]
        return [pb_utils.InferenceResponse(call.exec().output_tensors()) for call in calls]
"""


def write_repository(folder, inner_environment=None):
    for name, code in (("inner", _INNER), ("outer", _OUTER)):
        (folder / name / "1").mkdir(parents=True)
        (folder / name / "1" / "model.py").write_text(code)
        (folder / name / "config.pbtxt").write_text(_CONFIG)
    if inner_environment:
        parameter = f'parameters {{ key: "EXECUTION_ENV_PATH" value {{ string_value: "{inner_environment}" }} }}'
        (folder / "inner" / "config.pbtxt").write_text(_CONFIG + parameter)
    return folder
