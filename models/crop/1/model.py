"""Cuts each box out of the frame."""

import triton_python_backend_utils as pb_utils

from tensorhop import TensorHopMixin, to_tensor

try:
    import cupy as xp

    from tensorhop import to_cupy as to_array

    xp.cuda.runtime.getDeviceCount()
except (ImportError, RuntimeError):  # no GPU here
    import numpy as xp

    from tensorhop import to_numpy as to_array

BOX = 224


def crop(frame, boxes):
    rows = boxes[:, 0, None, None] + xp.arange(BOX)[:, None]
    columns = boxes[:, 1, None, None] + xp.arange(BOX)
    return frame[:, rows, columns].transpose(1, 0, 2, 3)


class TritonPythonModel(TensorHopMixin):
    def execute(self, requests):
        responses = []
        for request in requests:
            frame = to_array(pb_utils.get_input_tensor_by_name(request, "FRAME"))
            boxes = to_array(pb_utils.get_input_tensor_by_name(request, "BOXES"))
            responses.append(pb_utils.InferenceResponse([to_tensor("CROPS", crop(frame, boxes))]))
        return responses
