"""Turns a camera image into a planar frame of values from 0 to 1."""

import triton_python_backend_utils as pb_utils

from tensorhop import TensorHopMixin, to_tensor

try:
    import cupy as xp

    from tensorhop import to_cupy as to_array

    xp.cuda.runtime.getDeviceCount()
except (ImportError, RuntimeError):  # no GPU here
    import numpy as xp

    from tensorhop import to_numpy as to_array


def preprocess(image):
    return image.transpose(2, 0, 1).astype(xp.float32, order="C") / 255


class TritonPythonModel(TensorHopMixin):
    def execute(self, requests):
        responses = []
        for request in requests:
            image = to_array(pb_utils.get_input_tensor_by_name(request, "IMAGE"))
            responses.append(pb_utils.InferenceResponse([to_tensor("FRAME", preprocess(image))]))
        return responses
