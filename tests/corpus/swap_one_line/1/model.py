import torch
import triton_python_backend_utils as pb_utils
from torch import nn


class TritonPythonModel:
    def initialize(self, args):
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.SiLU()).to(self.device)

    @torch.no_grad()
    def execute(self, requests):
        responses = []
        for request in requests:
            frames = pb_utils.get_input_tensor_by_name(request, "FRAMES").as_numpy()
            x = self.net(torch.from_numpy(frames).to(self.device))
            before, x = x.cpu(), torch.from_numpy(1 - frames).to(self.device)
            after = self.net(x).cpu()
            scores = (after - before).mean(dim=2).flatten().numpy()
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("SCORES", scores)]))
        return responses
