import numpy as np
import torch
import triton_python_backend_utils as backend


class TritonPythonModel:
    def initialize(self, args):
        self.device = "cuda:" + args["model_instance_device_id"] if torch.cuda.is_available() else "cpu"
        self.net = torch.nn.Sequential(torch.nn.AvgPool2d(3, 1, 1), torch.nn.Tanh()).to(self.device)

    def _run(self, data):
        heat = self.net(torch.from_numpy(data).to(self.device)).cpu().numpy()
        crops = []
        for plane in data:
            y, x = divmod(int(plane[:256, :256].argmax()), 256)
            crops.append(data[:, y : y + 256, x : x + 256])
        batch = torch.from_numpy(np.array(crops)).to(self.device)
        return np.append(self.net(batch).mean((2, 3)).cpu().numpy(), heat.max())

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
