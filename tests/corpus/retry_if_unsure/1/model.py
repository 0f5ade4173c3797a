import numpy as np
import torch
import triton_python_backend_utils as pb


class TritonPythonModel:
    def initialize(self, args):
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.net = torch.nn.Sequential(torch.nn.AvgPool2d(3, 1, 1), torch.nn.Tanh()).to(self.device)

    def execute(self, requests):
        return [self.respond(request) for request in requests]

    def respond(self, request):
        features = self.predict(pb.get_input_tensor_by_name(request, "images").as_numpy())
        return pb.InferenceResponse(output_tensors=[pb.Tensor("features", features)])

    @torch.inference_mode()
    def predict(self, images):
        confidence = self.net(torch.from_numpy(images).to(self.device)).cpu().numpy()
        if confidence.min() < 0.5:
            brighter = np.minimum(images * 1.5, 1)
            confidence = self.net(torch.from_numpy(brighter).to(self.device)).cpu().numpy()
        return confidence.mean(axis=2).ravel()
