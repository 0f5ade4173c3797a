import cupy as cp
import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests):
        return [pb_utils.InferenceResponse([pb_utils.Tensor("Y", self.run(request))]) for request in requests]

    def run(self, request):
        tiles = pb_utils.get_input_tensor_by_name(request, "X").as_numpy()
        field = cp.tile(cp.asarray(tiles), (1, 8, 8)) * 8
        limited = np.clip(field.get(), 0, 6)
        field = cp.asarray(limited)
        return field.sum(axis=2).ravel().get()
