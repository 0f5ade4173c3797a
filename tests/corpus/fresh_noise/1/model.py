import numpy as np
import torch
import triton_python_backend_utils as backend
from torch import nn


class TritonPythonModel:
    def initialize(self, args):
        self.device = "cuda:" + args["model_instance_device_id"] if torch.cuda.is_available() else "cpu"
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.SiLU()).to(self.device)

    def _run(self, data):
        rng = torch.Generator().manual_seed(int(data[0, 0, 0] * 1e6))
        x = self.net(torch.as_tensor(data, device=self.device))
        preview = x.cpu().numpy()
        x = x + torch.randn(x.shape, generator=rng).to(self.device)
        return np.append(x.mean(2).cpu().numpy(), preview.max())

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
