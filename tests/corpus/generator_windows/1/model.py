import numpy as np
import torch
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.net = torch.nn.Sequential(torch.nn.AvgPool2d(3, 1, 1), torch.nn.Tanh()).to(self.device)

    def windows(self, frames):
        for window in np.split(frames, 3):
            yield self.net(torch.from_numpy(window).to(self.device)).cpu().numpy()

    @torch.no_grad()
    def execute(self, requests):
        responses = []
        for request in requests:
            frames = pb_utils.get_input_tensor_by_name(request, "FRAMES").as_numpy()
            smoothed = (np.cumsum(part, axis=2) / 512 for part in self.windows(frames))
            totals = [part.mean(axis=2) for part in smoothed]
            scores = np.concatenate(totals).ravel()
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("SCORES", scores)]))
        return responses
