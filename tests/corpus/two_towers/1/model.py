import numpy as np
import torch
import triton_python_backend_utils as pb
from torch import nn


def tokenise(images):
    return (images[:2] * 255).astype(np.int64)


class TritonPythonModel:
    def initialize(self, args):
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.SiLU()).to(self.device)
        self.words = nn.Embedding(256, 2).to(self.device)

    def execute(self, requests):
        return [self.respond(request) for request in requests]

    def respond(self, request):
        features = self.predict(pb.get_input_tensor_by_name(request, "images").as_numpy())
        return pb.InferenceResponse(output_tensors=[pb.Tensor("features", features)])

    @torch.inference_mode()
    def predict(self, images):
        image = self.net(torch.from_numpy(images).to(self.device)).cpu().numpy()
        text = self.words(torch.from_numpy(tokenise(images)).to(self.device)).cpu().numpy()
        return np.concatenate([image.mean(axis=2).ravel(), text.mean(axis=(2, 3)).ravel()])
