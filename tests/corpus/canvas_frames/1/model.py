import numpy as np
import torch
import triton_python_backend_utils as pb_utils
from torch import nn


class TritonPythonModel:
    def initialize(self, args):
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.SiLU()).to(self.device)
        self.canvas = torch.zeros(8, 512, 512, device=self.device)

    @torch.no_grad()
    def execute(self, requests):
        responses = []
        for request in requests:
            frames = pb_utils.get_input_tensor_by_name(request, "FRAMES").as_numpy()
            maps = self.net(torch.from_numpy(frames).to(self.device)).cpu().numpy()
            rolled = np.roll(frames, 7, axis=1)
            self.canvas[4:] = torch.from_numpy(rolled)
            scores = np.append(self.canvas.mean(dim=2).cpu().numpy(), maps.max())
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("SCORES", scores)]))
        return responses
