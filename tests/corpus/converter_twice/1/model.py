import numpy as np
import torch
import triton_python_backend_utils as pb_utils
from torch import nn


def to_numpy(tensor):
    return tensor.detach().cpu().numpy()


def to_device(array, device):
    return torch.from_numpy(array).to(device)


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
            first = to_numpy(self.net(to_device(frames, self.device)))
            clipped = np.clip(to_numpy(torch.from_numpy(frames)), 0.2, 0.8)
            second = to_numpy(self.net(to_device(clipped, self.device)))
            scores = np.maximum(first, second).mean(axis=2).ravel()
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("SCORES", scores)]))
        return responses
