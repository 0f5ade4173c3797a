import cv2
import numpy as np
import torch


def to_host(tensor):
    return tensor.cpu().numpy()


def to_device(array, device):
    return torch.from_numpy(np.ascontiguousarray(array)).to(device)


def dilate(planes, size=3):
    kernel = np.ones((size, size), np.uint8)
    return np.array([cv2.dilate(plane, kernel) for plane in planes])
