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
        other, chosen = self.analyse(images)
        y = self.net(torch.from_numpy(np.square(chosen)).to(self.device))
        return np.append(y.mean(dim=2).cpu().numpy(), other.min())

    def analyse(self, images):
        centred = images - 0.5
        logits = self.net(torch.from_numpy(centred).to(self.device))
        return logits.cpu().numpy(), centred
