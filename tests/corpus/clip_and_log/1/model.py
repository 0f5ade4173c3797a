import logging

import numpy as np
import torch
import triton_python_backend_utils as pb
from torch import nn

log = logging.getLogger(__name__)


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
        activations = x.detach().cpu().numpy()
        log.debug("histogram %s", np.histogram(activations[0, 0, 0], bins=4)[0])
        clipped = np.clip(activations, 0, 6)
        x = torch.from_numpy(clipped).to(self.device)
        return self.head(x).flatten().cpu().numpy()
