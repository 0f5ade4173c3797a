"""Scores passages by their vectors and by their spelling. Fault: one line compares the spelling, slowly."""

import difflib

import numpy as np
import triton_python_backend_utils as pb_utils

from tensorhop import TensorHopMixin

WORDS = [b"where", b"tensors", b"leave", b"gpu", b"why", b"pipeline", b"slow", b"batcher", b"wait", b"for"]


class TritonPythonModel(TensorHopMixin):
    def initialize(self, args):
        random = np.random.default_rng(0)
        self.passages = [b" ".join(random.choice(WORDS, 30)) for _ in range(600)]
        self.vectors = random.standard_normal((len(self.passages), 128), np.float32)

    def execute(self, requests):
        responses = []
        for request in requests:
            query = pb_utils.get_input_tensor_by_name(request, "QUERY").as_numpy()[0]
            vector = pb_utils.get_input_tensor_by_name(request, "VECTOR").as_numpy()
            spelling = [difflib.SequenceMatcher(None, query, passage).ratio() for passage in self.passages]
            scores = (self.vectors * vector).sum(axis=1) + np.array(spelling, np.float32)
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("SCORES", scores)]))
        return responses
