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
        latents = images
        for step in range(3):
            noise = self.net(torch.from_numpy(latents).to(self.device))
            latents = latents - noise.cpu().numpy() / (step + 2)
        return latents.mean(axis=2).ravel()
