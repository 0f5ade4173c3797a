import torch
import triton_python_backend_utils as backend
from torch import nn


class TritonPythonModel:
    def initialize(self, args):
        self.device = "cuda:" + args["model_instance_device_id"] if torch.cuda.is_available() else "cpu"
        self.decoder = nn.Upsample(scale_factor=8, mode="bilinear")
        self.head = nn.AvgPool2d(32)

    def _run(self, data):
        x = self.decoder(torch.from_numpy(data).to(self.device)[None]) * 8
        skip = x.cpu()
        x = torch.relu(x - 4)
        x = x + skip.to(self.device)
        return self.head(x).flatten().cpu().numpy()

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
