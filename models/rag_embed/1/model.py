"""Hashes a query's words into a vector. Faults: its batcher waits too long, and an empty query fails."""

import zlib

import numpy as np
import triton_python_backend_utils as pb_utils

from tensorhop import TensorHopMixin


def embed(query):
    words = query.split()
    counts = np.bincount([zlib.crc32(word) % 64 for word in words], minlength=64)
    return counts * (1 / len(words))


class TritonPythonModel(TensorHopMixin):
    def execute(self, requests):
        responses = []
        for request in requests:
            queries = pb_utils.get_input_tensor_by_name(request, "QUERY").as_numpy()[:, 0]
            try:
                vectors = np.array([embed(query) for query in queries], np.float32)
                responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("VECTOR", vectors)]))
            except ZeroDivisionError as error:
                responses.append(pb_utils.InferenceResponse(error=pb_utils.TritonError(f"Cannot embed: {error}")))
        return responses
