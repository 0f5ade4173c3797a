"""Turns a query into token ids. Fault: it pads every query to the longest that the encoder takes."""

import zlib

import numpy as np
import triton_python_backend_utils as pb_utils

from tensorhop import TensorHopMixin

MAX_LENGTH = 512


class TritonPythonModel(TensorHopMixin):
    def execute(self, requests):
        responses = []
        for request in requests:
            words = pb_utils.get_input_tensor_by_name(request, "QUERY").as_numpy()[0].split()[:MAX_LENGTH]
            ids = np.zeros((1, MAX_LENGTH), np.int64)
            ids[0, : len(words)] = [1 + zlib.crc32(word) % 999 for word in words]
            outputs = [pb_utils.Tensor("input_ids", ids), pb_utils.Tensor("attention_mask", np.sign(ids))]
            responses.append(pb_utils.InferenceResponse(outputs))
        return responses
