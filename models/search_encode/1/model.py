"""Self-attention and mean pooling. Fault: for an empty query, the pooling divides 0 by 0."""

import numpy as np
import triton_python_backend_utils as pb_utils

from tensorhop import TensorHopMixin


class TritonPythonModel(TensorHopMixin):
    def initialize(self, args):
        self.embeddings = np.random.default_rng(0).standard_normal((1000, 128), np.float32) / 8

    def encode(self, ids, mask):
        states = self.embeddings[ids]
        # Not by `@`, whose pool of threads would spin on the cores that the other examples need.
        weights = np.exp(np.einsum("id,jd->ij", states, states)) * mask
        states = np.einsum("ij,jd->id", weights / (weights.sum(axis=1, keepdims=True) + 1e-9), states)
        with np.errstate(invalid="ignore"):
            return (states * mask[:, None]).sum(axis=0, keepdims=True) / mask.sum()

    def execute(self, requests):
        responses = []
        for request in requests:
            ids = pb_utils.get_input_tensor_by_name(request, "input_ids").as_numpy()[0]
            mask = pb_utils.get_input_tensor_by_name(request, "attention_mask").as_numpy()[0].astype(np.float32)
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("VECTOR", self.encode(ids, mask))]))
        return responses
