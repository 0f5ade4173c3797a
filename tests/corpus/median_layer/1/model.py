import functools

import cv2
import numpy as np
import torch
import torch.nn.functional as F
import triton_python_backend_utils as backend
from torch import nn


class Median(nn.Module):
    def forward(self, x):
        planes = x.cpu().numpy()
        filtered = np.stack(list(map(functools.partial(cv2.medianBlur, ksize=3), planes)))
        return x.new_tensor(filtered)


class Restorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 3, padding=1, groups=4)
        self.median = Median()

    def forward(self, x):
        return self.conv(self.median(F.relu(self.conv(x) + x)))


class TritonPythonModel:
    def initialize(self, args):
        self.device = "cuda:" + args["model_instance_device_id"] if torch.cuda.is_available() else "cpu"
        torch.manual_seed(0)
        self.model = Restorer().to(self.device).eval()

    def _run(self, data):
        restored = self.model(torch.from_numpy(data).to(self.device))
        return restored.mean(2).flatten().cpu().numpy()

    def execute(self, requests):
        out = [None] * len(requests)
        for idx, req in enumerate(requests):
            try:
                with torch.no_grad():
                    res = self._run(req.inputs()[0].as_numpy())
            except ValueError as exc:
                out[idx] = backend.InferenceResponse(error=backend.TritonError(str(exc)))
            else:
                out[idx] = backend.InferenceResponse([backend.Tensor("OUTPUT0", res)])
        return out
