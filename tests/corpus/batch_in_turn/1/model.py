import numpy as np
import torch as th
import triton_python_backend_utils as pb_utils

DEVICE = "cuda" if th.cuda.is_available() else "cpu"


class TritonPythonModel:
    def initialize(self, args):
        self.net = th.nn.AvgPool2d(5, stride=1, padding=2)

    def execute(self, requests):
        rows = []
        for r in requests:
            audio = pb_utils.get_input_tensor_by_name(r, "AUDIO").as_numpy()
            audio = self.net(th.from_numpy(audio).to(DEVICE)).cpu().numpy()
            rows.append(np.log(np.maximum(audio, 1e-5)).max(axis=3).reshape(len(audio), -1))
        return [pb_utils.InferenceResponse([pb_utils.Tensor("POOLED", row)]) for row in rows]
