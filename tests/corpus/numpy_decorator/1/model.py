import functools

import numpy as np
import torch
import triton_python_backend_utils as pb_utils
from torch import nn


def via_numpy(function):
    @functools.wraps(function)
    def wrapper(tensor, *args, **kwargs):
        result = function(tensor.cpu().numpy(), *args, **kwargs)
        return torch.from_numpy(result).to(tensor.device)

    return wrapper


@via_numpy
def emphasise(signal, factor):
    return signal - factor * np.roll(signal, 1, axis=-1)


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
            x = self.net(emphasise(x, 0.97))
            scores = x.mean(dim=2).flatten().cpu().numpy()
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("SCORES", scores)]))
        return responses
