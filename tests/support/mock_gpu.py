"""A PyTorch for the simulated GPU. It computes with NumPy, and moves data through the driver."""

from tests.support import simulated_gpu
from tests.support.repository import AS_IF_ON_A_GPU_HOST

_TORCH = """
import ctypes
import numpy as np
driver, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
driver.cudaMalloc(ctypes.byref(device), ctypes.c_size_t(2**26))

class Tensor:
    def __init__(self, array, on_gpu=False):
        self.array, self.on_gpu = array, on_gpu
    def _moved(self, to_gpu):
        if to_gpu == self.on_gpu:
            return self
        source = np.ascontiguousarray(self.array)
        target = source.copy()
        given, taken, size = (ctypes.c_void_p(n) for n in (source.ctypes.data, target.ctypes.data, source.nbytes))
        if to_gpu:
            driver.cudaMemcpy(device, given, size, 1)
        else:
            driver.simulated_fill(device, given, size), driver.cudaMemcpy(taken, device, size, 2)
        return Tensor(target, to_gpu)
    def cuda(self):
        return self._moved(True)
    def cpu(self):
        return self._moved(False)
    def numpy(self):
        assert not self.on_gpu
        return self.array
    def __mul__(self, factor):
        return Tensor(self.array * factor, self.on_gpu)

from_numpy = Tensor
def clamp(tensor, low, high):
    return Tensor(tensor.array.clip(low, high), tensor.on_gpu)
"""
_VENDOR = """
import torch
def generate(x):
    return [torch.Tensor(x.array[:1], True).cpu() for _ in range(20)]
def smooth(x):
    return (x.cpu() * 3).cuda()
def encode(x):
    return x.cpu().numpy()
"""


def install(folder):
    """Returns the environment for the server, and the text that each model begins with."""
    packages = folder / "site-packages"
    for name, text in (("torch", _TORCH), ("vendor", _VENDOR)):
        (packages / name).mkdir(parents=True)
        (packages / name / "__init__.py").write_text(text)
    top = f"""{AS_IF_ON_A_GPU_HOST}
import sys
sys.path.insert(0, {str(packages)!r})
import torch, vendor
def up(array):
    return torch.from_numpy(array).cuda()
"""
    return {**simulated_gpu.environment(folder), "TENSORHOP_SAMPLE": "1"}, top
