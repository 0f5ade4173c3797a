import torch
import triton_python_backend_utils as pb_utils
from torch import nn


class TritonPythonModel:
    def initialize(self, args):
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.SiLU()).to(self.device)

    def up(self, array):
        return torch.from_numpy(array).to(self.device)

    @torch.no_grad()
    def execute(self, requests):
        responses = []
        for request in requests:
            frames = pb_utils.get_input_tensor_by_name(request, "FRAMES").as_numpy()
            plain = self.net(self.up(frames)).cpu().numpy()
            flipped = self.net(self.up(frames[..., ::-1].copy())).cpu().numpy()
            scores = (plain + flipped[..., ::-1]).mean(axis=2).ravel()
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("SCORES", scores)]))
        return responses
