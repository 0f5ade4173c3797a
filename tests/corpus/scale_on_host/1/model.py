import torch
import triton_python_backend_utils as pb_utils
from torch import nn


class TritonPythonModel:
    def initialize(self, args):
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.decoder = nn.Upsample(scale_factor=8, mode="bilinear")
        self.head = nn.AvgPool2d(32)

    @torch.no_grad()
    def execute(self, requests):
        responses = []
        for request in requests:
            frames = pb_utils.get_input_tensor_by_name(request, "FRAMES").as_numpy()
            x = self.decoder(torch.from_numpy(frames).to(self.device)[None]) * 8
            host = x.cpu().numpy()
            host = host * 2 - 1
            x = torch.as_tensor(host, device=self.device)
            scores = self.head(x).flatten().cpu().numpy()
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("SCORES", scores)]))
        return responses
