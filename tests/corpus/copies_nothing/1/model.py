import torch
import triton_python_backend_utils as backend


class TritonPythonModel:
    def initialize(self, args):
        self.device = "cuda:" + args["model_instance_device_id"] if torch.cuda.is_available() else "cpu"
        self.net = torch.nn.Sequential(torch.nn.AvgPool2d(3, 1, 1), torch.nn.Tanh()).to(self.device)

    def _run(self, data):
        maps = self.net(torch.from_numpy(data).to(self.device)).to(torch.float16).cpu()
        levels = maps.to(torch.float32).mean(2).flatten()
        inverse = (1 - torch.from_numpy(data)).cpu().to(torch.float64).to(torch.float32)
        y = self.net(inverse.to(self.device)).to(self.device)
        return torch.cat([levels, y.mean(2).flatten().cpu()]).cpu().numpy()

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
