import numpy as np
import torch
import triton_python_backend_utils as pb
from torch import nn


class TritonPythonModel:
    def initialize(self, args):
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.SiLU()).to(self.device)

    def execute(self, requests):
        return [self.respond(request) for request in requests]

    def respond(self, request):
        features = self.predict(pb.get_input_tensor_by_name(request, "images").as_numpy())
        return pb.InferenceResponse(output_tensors=[pb.Tensor("features", features)])

    @torch.inference_mode()
    def predict(self, images):
        self.source = images
        self.encode(images)
        self.prepare()
        return np.append(self.decode().mean(dim=2).cpu().numpy(), self.equalise(self.maps[0]).max())

    def encode(self, array):
        self.maps = self.net(torch.from_numpy(array).to(self.device)).cpu().numpy()

    def equalise(self, array):
        return (array - array.mean()) / array.std()

    def prepare(self):
        self.ready = self.equalise(self.source)

    def decode(self):
        return self.net(torch.from_numpy(self.ready).to(self.device))
