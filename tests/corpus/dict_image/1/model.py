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
        sample = {"image": data}
        sample["depth"] = self.net(torch.from_numpy(sample["image"]).to(self.device)).cpu().numpy()
        sample["hint"] = np.log1p(np.abs(sample["image"]))
        y = self.net(torch.from_numpy(sample["hint"]).to(self.device))
        return np.append(y.mean(2).cpu().numpy(), sample["depth"].max())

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
