"""Slow: `crop` as a CPU model, although the steps before and after it run on the GPU."""

import numpy as np
import triton_python_backend_utils as pb_utils

from tensorhop import TensorHopMixin, to_numpy


def crop(frame, boxes):
    return np.stack([frame[:, top:bottom, left:right] for top, left, bottom, right in boxes.tolist()])


class TritonPythonModel(TensorHopMixin):
    def execute(self, requests):
        responses = []
        for request in requests:
            boxes = to_numpy(pb_utils.get_input_tensor_by_name(request, "BOXES"))
            frame = pb_utils.get_input_tensor_by_name(request, "FRAME").as_numpy()
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("CROPS", crop(frame, boxes))]))
        return responses
