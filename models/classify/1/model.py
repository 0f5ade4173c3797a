"""Labels each crop with the nearest colour at its centre: red, green, blue, yellow or white."""

import triton_python_backend_utils as pb_utils

from tensorhop import TensorHopMixin, to_tensor

try:
    import cupy as xp

    from tensorhop import to_cupy as to_array

    xp.cuda.runtime.getDeviceCount()
except (ImportError, RuntimeError):  # no GPU here
    import numpy as xp

    from tensorhop import to_numpy as to_array

COLOURS = xp.asarray([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 1, 1]], dtype=xp.float32)


def classify(crops):
    centres = crops[:, :, 92:132, 92:132].mean(axis=(2, 3))
    return ((centres[:, None] - COLOURS) ** 2).sum(axis=2).argmin(axis=1).astype(xp.int32)


class TritonPythonModel(TensorHopMixin):
    def execute(self, requests):
        responses = []
        for request in requests:
            crops = to_array(pb_utils.get_input_tensor_by_name(request, "CROPS"))
            responses.append(pb_utils.InferenceResponse([to_tensor("LABELS", classify(crops))]))
        return responses
