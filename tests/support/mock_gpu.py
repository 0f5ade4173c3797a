"""A GPU for a real Triton that has none: the real probe over a mock CUPTI, and a PyTorch that copies through it."""

import shutil
import subprocess
from pathlib import Path

from tensorhop.probe import locate
from tests.support.machine import missing
from tests.support.repository import AS_IF_ON_A_GPU_HOST

MOCK_CUPTI = Path(__file__).parent.parent / "unit" / "mock_cupti.c"
_TORCH = """
import ctypes, os
import numpy as np
copy = ctypes.CDLL(os.environ["TENSORHOP_CUPTI"]).mock_copy
copy.argtypes = [ctypes.c_int] + [ctypes.c_uint64] * 3

class Tensor:
    def __init__(self, array, on_gpu=False):
        self.array, self.on_gpu = array, on_gpu
    def _moved(self, to_gpu):
        if to_gpu == self.on_gpu:
            return self
        source = np.ascontiguousarray(self.array)
        target = source.copy()
        copy(1 if to_gpu else 2, target.ctypes.data, source.ctypes.data, source.nbytes)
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
    if not shutil.which("cc") or not locate.library_path():
        missing("The probe needs a C compiler.")
    packages = folder / "site-packages"
    for name, text in (("torch", _TORCH), ("vendor", _VENDOR)):
        (packages / name).mkdir(parents=True)
        (packages / name / "__init__.py").write_text(text)
    library = folder / "libcupti.so.13"
    subprocess.run(["cc", "-shared", "-fPIC", MOCK_CUPTI, "-o", library, "-pthread", "-ldl"], check=True)
    top = f"""{AS_IF_ON_A_GPU_HOST}
import sys, tensorhop.stub.cuda
tensorhop.stub.cuda.gpu_in_use = lambda: "Mock"
sys.path.insert(0, {str(packages)!r})
import torch, vendor
def up(array):
    return torch.from_numpy(array).cuda()
"""
    return {"TENSORHOP_CUPTI": library, "TENSORHOP_SAMPLE": "1"}, top
