"""Slow: `crop`, but it downloads the frame to cut it with NumPy, and uploads the crops again."""

import numpy as np
import triton_python_backend_utils as pb_utils

from tensorhop import TensorHopMixin, to_numpy, to_tensor

try:
    import cupy

    from tensorhop import to_cupy as to_array

    cupy.cuda.runtime.getDeviceCount()
except (ImportError, RuntimeError):  # no GPU here
    to_array = to_numpy


def crop(frame, boxes):
    return np.stack([frame[:, top:bottom, left:right] for top, left, bottom, right in boxes.tolist()])


class TritonPythonModel(TensorHopMixin):
    def execute(self, requests):
        responses = []
        for request in requests:
            boxes = to_numpy(pb_utils.get_input_tensor_by_name(request, "BOXES"))
            frame = to_numpy(pb_utils.get_input_tensor_by_name(request, "FRAME"))
            crops = to_array(crop(frame, boxes))
            responses.append(pb_utils.InferenceResponse([to_tensor("CROPS", crops)]))
        return responses
