"""A repository of two Python models that know nothing of tensorhop: `outer` calls `inner`, which doubles X."""

import numpy as np

from tests.support.repository import ON_CPU, Repository

X = {"X": np.array([1, 2, 3], np.float32)}

_INNER = """
class TritonPythonModel:
    def execute(self, requests):
        doubled = [2 * request.inputs()[0].as_numpy() for request in requests]
        return [pb_utils.InferenceResponse([pb_utils.Tensor("Y", values)]) for values in doubled]

    def finalize(self):
        print("inner was finalized", flush=True)
"""
_OUTER = """
class TritonPythonModel:
    def execute(self, requests):
        calls = [
            pb_utils.InferenceRequest(model_name="inner", inputs=request.inputs(), requested_output_names=["Y"])
            for request in requests
        ]
        return [pb_utils.InferenceResponse(call.exec().output_tensors()) for call in calls]
"""


def write_repository(folder, inner_environment=None):
    parameter = f'parameters {{ key: "EXECUTION_ENV_PATH" value {{ string_value: "{inner_environment}" }} }}'
    repository = Repository(folder)
    repository.source("inner", _INNER, config=ON_CPU + (parameter if inner_environment else ""))
    repository.source("outer", _OUTER)
    return folder
