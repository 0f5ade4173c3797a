"""The share of an image that each of four classes covers. Smoothing with OpenCV costs a host round trip."""

import cv2
import numpy as np
import torch
import triton_python_backend_utils as pb_utils
from torch import nn


class TritonPythonModel:
    def initialize(self, args):
        self.device = f"cuda:{args['model_instance_device_id']}" if torch.cuda.is_available() else "cpu"
        torch.manual_seed(0)
        self.backbone = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU()).to(self.device)
        self.head = nn.Sequential(nn.Conv2d(4, 4, 1), nn.Softmax(dim=0)).to(self.device)

    @torch.inference_mode()
    def execute(self, requests):
        responses = []
        for request in requests:
            image = pb_utils.get_input_tensor_by_name(request, "IMAGE").as_numpy()
            pixels = torch.from_numpy(image).to(self.device).permute(2, 0, 1).contiguous() / 255
            maps = self.backbone(pixels).cpu().numpy()
            maps = np.stack([cv2.GaussianBlur(m, (5, 5), 0) for m in maps])
            classes = self.head(torch.from_numpy(maps).to(self.device))
            coverage = classes.mean(dim=(1, 2)).cpu().numpy()
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("COVERAGE", coverage)]))
        return responses
