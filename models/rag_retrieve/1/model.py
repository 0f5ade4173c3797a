"""Finds the nearest passages. Fault: a query of one word falls back to a slow search."""

import time

import numpy as np
import triton_python_backend_utils as pb_utils

from tensorhop import TensorHopMixin


class TritonPythonModel(TensorHopMixin):
    def initialize(self, args):
        self.index = np.random.default_rng(0).random((64, 2000), np.float32)

    def execute(self, requests):
        responses = []
        for request in requests:
            vectors = pb_utils.get_input_tensor_by_name(request, "VECTOR").as_numpy()
            if vectors.max() == 1:
                time.sleep(0.25)  # stands for a full-text search
            nearest = np.argsort(-vectors @ self.index)[:, :20].astype(np.int32)
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("CANDIDATES", nearest)]))
        return responses
