import numpy as np
import torch
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.net = torch.nn.Sequential(torch.nn.AvgPool2d(3, 1, 1), torch.nn.Tanh()).to(self.device)

    @torch.no_grad()
    def execute(self, requests):
        responses = []
        for request in requests:
            frames = pb_utils.get_input_tensor_by_name(request, "FRAMES").as_numpy()
            parts = []
            for start in range(0, len(frames), 4):
                chunk = torch.from_numpy(frames[start : start + 4]).to(self.device)
                parts.append(self.net(chunk).cpu().numpy())
            whole = torch.from_numpy(np.concatenate(parts)).to(self.device)
            scores = whole.softmax(dim=0).amax(dim=2).flatten().cpu().numpy()
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("SCORES", scores)]))
        return responses
