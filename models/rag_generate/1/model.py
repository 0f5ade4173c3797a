"""Streams an answer, a token at a time. Fault: every twentieth stream stalls halfway."""

import itertools
import threading
import time

import numpy as np
import triton_python_backend_utils as pb_utils

from tensorhop import TensorHopMixin

TOKENS = 24


def answer(sender, passages, stalls):
    for number in range(TOKENS):
        time.sleep(0.4 if stalls and number == TOKENS // 2 else 0.008)  # stands for a step of a language model
        tokens = np.array([[f"word{row[number % 3]}"] for row in passages], object)
        sender.send(pb_utils.InferenceResponse([pb_utils.Tensor("TOKEN", tokens)]))
    sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)


class TritonPythonModel(TensorHopMixin):
    def initialize(self, args):
        self.streams = itertools.count(1)

    def execute(self, requests):
        for request in requests:
            passages = pb_utils.get_input_tensor_by_name(request, "PASSAGES").as_numpy().copy()
            stalls = next(self.streams) % 20 == 0
            threading.Thread(target=answer, args=(request.get_response_sender(), passages, stalls)).start()
