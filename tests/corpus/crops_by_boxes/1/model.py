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
        heat = self.net(torch.from_numpy(images).to(self.device))
        best = heat[0, :256, :256].flatten().topk(8).indices
        boxes = torch.stack([best // 256, best % 256], dim=1).cpu().numpy()
        crops = np.stack([images[:, top : top + 256, left : left + 256] for top, left in boxes])
        return self.net(torch.from_numpy(crops).to(self.device)).mean(dim=(2, 3)).flatten().cpu().numpy()
