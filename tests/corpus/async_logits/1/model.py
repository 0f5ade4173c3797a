import asyncio

import cv2
import numpy as np
import torch
import torch.nn.functional as F
import triton_python_backend_utils as pb

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def box_filter(planes):
    return np.stack([cv2.blur(plane, (5, 5)) for plane in planes])


async def segment(image):
    logits = F.max_pool2d(torch.from_numpy(image).to(device), 3, 1, 1).cpu().numpy()
    smooth = await asyncio.to_thread(box_filter, logits)
    mask = torch.sigmoid(torch.from_numpy(smooth).to(device))
    return np.append(mask.mean(dim=2).cpu().numpy(), logits.mean())


class TritonPythonModel:
    async def execute(self, requests):
        responses = []
        for request in requests:
            area = await segment(pb.get_input_tensor_by_name(request, "image").as_numpy())
            responses.append(pb.InferenceResponse([pb.Tensor("area", area)]))
        return responses
