"""Finds the brightest spots of a frame, and puts a box around each."""

import triton_python_backend_utils as pb_utils

from tensorhop import TensorHopMixin, to_tensor

try:
    import cupy as xp

    from tensorhop import to_cupy as to_array

    xp.cuda.runtime.getDeviceCount()
except (ImportError, RuntimeError):  # no GPU here
    import numpy as xp

    from tensorhop import to_numpy as to_array

CELL, BOX, COUNT = 40, 224, 8


def detect(frame):
    _, height, width = frame.shape
    scores = frame.sum(axis=0).reshape(height // CELL, CELL, width // CELL, CELL).sum(axis=(1, 3))
    cells = xp.arange(scores.size)
    scores = scores.ravel()
    beats = (scores > scores[:, None]) | ((scores == scores[:, None]) & (cells < cells[:, None]))
    best = (beats.sum(axis=1) == xp.arange(COUNT)[:, None]).argmax(axis=1)
    top = xp.clip(best // (width // CELL) * CELL + (CELL - BOX) // 2, 0, height - BOX)
    left = xp.clip(best % (width // CELL) * CELL + (CELL - BOX) // 2, 0, width - BOX)
    return xp.stack([top, left, top + BOX, left + BOX], axis=1).astype(xp.int32)


class TritonPythonModel(TensorHopMixin):
    def execute(self, requests):
        responses = []
        for request in requests:
            frame = to_array(pb_utils.get_input_tensor_by_name(request, "FRAME"))
            responses.append(pb_utils.InferenceResponse([to_tensor("BOXES", detect(frame))]))
        return responses
