"""Embeds an image's twelve tiles in mini-batches. Uploads follow downloads, but no data returns to the GPU."""

import numpy as np
import torch
import triton_python_backend_utils as pb_utils
from torch import nn

BATCH = 4


def cut_into_tiles(image):
    return image.reshape(3, 240, 4, 320, 3).transpose(0, 2, 4, 1, 3).reshape(12, 3, 240, 320)


class TritonPythonModel:
    def initialize(self, args):
        self.device = f"cuda:{args['model_instance_device_id']}" if torch.cuda.is_available() else "cpu"
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Conv2d(3, 16, 4, stride=4), nn.ReLU()).to(self.device)

    @torch.inference_mode()
    def execute(self, requests):
        responses = []
        for request in requests:
            tiles = cut_into_tiles(pb_utils.get_input_tensor_by_name(request, "IMAGE").as_numpy())
            parts = []
            for start in range(0, len(tiles), BATCH):
                chunk = tiles[start : start + BATCH].astype(np.float32) / 255
                parts.append(self.net(torch.from_numpy(chunk).to(self.device)).cpu().numpy())
            embeddings = np.concatenate(parts).mean(axis=(2, 3))
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("EMBEDDINGS", embeddings)]))
        return responses
