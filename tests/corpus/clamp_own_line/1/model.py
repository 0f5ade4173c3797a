import torch
import triton_python_backend_utils as pb
from torch import nn


class TritonPythonModel:
    def initialize(self, args):
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.decoder = nn.Upsample(scale_factor=8, mode="bilinear")
        self.head = nn.AvgPool2d(32)

    def execute(self, requests):
        return [self.respond(request) for request in requests]

    def respond(self, request):
        features = self.predict(pb.get_input_tensor_by_name(request, "images").as_numpy())
        return pb.InferenceResponse(output_tensors=[pb.Tensor("features", features)])

    @torch.inference_mode()
    def predict(self, images):
        x = self.decoder(torch.from_numpy(images).to(self.device)[None]) * 8
        x = x.cpu()
        x = x.clamp(min=1, max=6)
        x = x.to(self.device)
        return self.head(x).flatten().cpu().numpy()
