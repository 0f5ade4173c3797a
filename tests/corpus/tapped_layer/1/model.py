import numpy as np
import torch
import torch.nn.functional as F
import triton_python_backend_utils as backend
from torch import nn


class Tap(nn.Module):
    def forward(self, x):
        self.last = x.cpu().numpy()
        return x


class Restorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 3, padding=1, groups=4)
        self.tap = Tap()

    def forward(self, x, guide):
        hidden = self.tap(F.relu(self.conv(x) + x))
        return self.conv(hidden + hidden.new_tensor(guide))


class TritonPythonModel:
    def initialize(self, args):
        self.device = "cuda:" + args["model_instance_device_id"] if torch.cuda.is_available() else "cpu"
        torch.manual_seed(0)
        self.model = Restorer().to(self.device).eval()

    def _run(self, data):
        restored = self.model(torch.from_numpy(data).to(self.device), np.flip(data, 0).copy())
        return np.append(restored.mean(2).cpu().numpy(), self.model.tap.last.max())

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
