import functools

import torch
import triton_python_backend_utils as pb_utils
from torch import nn


def numpy_io(method):
    @functools.wraps(method)
    def wrapper(self, array):
        result = method(self, torch.from_numpy(array).to(self.device))
        return result.cpu().numpy()

    return wrapper


class TritonPythonModel:
    def initialize(self, args):
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.SiLU()).to(self.device)

    @numpy_io
    def smooth(self, x):
        return self.net(x)

    @numpy_io
    def sharpen(self, x):
        return 2 * x - self.net(x)

    @torch.no_grad()
    def execute(self, requests):
        responses = []
        for request in requests:
            frames = pb_utils.get_input_tensor_by_name(request, "FRAMES").as_numpy()
            soft = self.smooth(frames)
            sharp = self.sharpen(frames**2)
            scores = (sharp - soft).mean(axis=2).ravel()
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("SCORES", scores)]))
        return responses
