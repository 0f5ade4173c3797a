"""Keeps the best three passages. Fault: it is given batches, but scores one request at a time."""

import time

import numpy as np
import triton_python_backend_utils as pb_utils

from tensorhop import TensorHopMixin


def best_of(candidates):
    time.sleep(0.02)  # stands for a network that takes about as long for a batch as for one row
    return np.sort(candidates)[:, :3].copy()


class TritonPythonModel(TensorHopMixin):
    def execute(self, requests):
        responses = []
        for request in requests:
            candidates = pb_utils.get_input_tensor_by_name(request, "CANDIDATES").as_numpy()
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("PASSAGES", best_of(candidates))]))
        return responses
