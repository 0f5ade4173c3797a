from dataclasses import dataclass

import numpy as np
import torch
import triton_python_backend_utils as backend
from torch import nn


@dataclass
class Page:
    pixels: np.ndarray
    layout: np.ndarray

    def sharpened(self):
        return 2 * self.layout - np.roll(self.layout, 1, axis=2)


class TritonPythonModel:
    def initialize(self, args):
        self.device = "cuda:" + args["model_instance_device_id"] if torch.cuda.is_available() else "cpu"
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.SiLU()).to(self.device)

    def _run(self, data):
        layout = self.net(torch.from_numpy(data).to(self.device))
        page = Page(pixels=data, layout=layout.cpu().numpy())
        text = self.net(torch.from_numpy(page.sharpened()).to(self.device))
        return np.append(text.mean(2).cpu().numpy(), page.layout.max())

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
