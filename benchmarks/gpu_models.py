"""Three ordinary models whose latency tensorhop must leave alone. Weights are random, so nothing is downloaded."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.load import Client
from tests.gpu.case_models import CUPY, GPU
from tests.support.repository import ON_CPU, Repository

_FRAMES = (8, 3, 224, 224)  # 4.6 MiB
_ANY_FRAMES = ("FP32", [-1, 3, -1, -1])
_TORCH = """
import torch
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
"""
_CLASSIFY = """
with torch.inference_mode():
    frames = torch.from_numpy(get(request).as_numpy()).to(DEVICE)
    return tensor("Y", self.net(frames).flatten().cpu().numpy())
"""
_GENERATE = """
with torch.inference_mode():
    prompt = torch.from_numpy(get(request).as_numpy()).to(DEVICE)
    tokens = self.lm.generate(
        prompt, attention_mask=torch.ones_like(prompt), min_new_tokens=32, max_new_tokens=32, do_sample=False,
        pad_token_id=0,
    )
    return tensor("Y", tokens[0].float().cpu().numpy())
"""
_ON_HOST = """
def on_host(given):
    return given.as_numpy() if given.is_cpu() else cp.from_dlpack(given).get()
"""
_CLIP = """
maps = on_host(first(bls("features", get(request)).exec()))
scores = on_host(first(bls("scores", tensor("X", np.clip(maps, 0, 6))).exec()))
return tensor("Y", scores.mean(axis=(1, 2, 3)))
"""


class Served(NamedTuple):
    """A repository, and the request that a client sends to it."""

    title: str
    repository: Repository
    model: str
    x: np.ndarray

    def client(self, port: int) -> Client:
        dtype = "INT64" if self.x.dtype == np.int64 else "FP32"
        return Client(port, self.model, "X", dtype, self.x.shape, self.x.tobytes())


def _frames(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def resnet(path: Path, on_gpu: bool) -> Served:
    repository, side = Repository(path), 224 if on_gpu else 32
    top, init = _TORCH + "import torchvision", "self.net = torchvision.models.resnet50().to(DEVICE).eval()"
    repository.model("resnet", _CLASSIFY, {"X": _ANY_FRAMES}, config=GPU if on_gpu else ON_CPU, top=top, init=init)
    return Served(f"ResNet-50, 8 frames of {side} by {side}", repository, "resnet", _frames((8, 3, side, side)))


def gpt2(path: Path, on_gpu: bool) -> Served:
    repository, sizes = Repository(path), "" if on_gpu else "n_layer=1, n_embd=32, n_head=2"
    top = _TORCH + "from transformers import GPT2Config, GPT2LMHeadModel"
    init = f"self.lm = GPT2LMHeadModel(GPT2Config({sizes})).to(DEVICE).eval()"
    inputs = {"X": ("INT64", [1, -1])}
    repository.model("gpt2", _GENERATE, inputs, config=GPU if on_gpu else ON_CPU, top=top, init=init)
    title = f"GPT-2 {'' if on_gpu else 'of one small layer '}generating 32 tokens"
    return Served(title, repository, "gpt2", np.arange(1, 17, dtype=np.int64)[None])


def clip(path: Path, on_gpu: bool) -> Served:
    repository, frames = Repository(path), {"X": _ANY_FRAMES}
    config, top = (GPU, CUPY) if on_gpu else (ON_CPU, "")
    given = "on_gpu(get(request))" if on_gpu else "get(request).as_numpy()"
    for callee in ("features", "scores"):
        repository.model(callee, f'return tensor("Y", {given} * 2)', frames, {"Y": _ANY_FRAMES}, config, top=top)
    repository.model("clip", _CLIP, frames, config=config, top=top + _ON_HOST)
    return Served("Two BLS calls with 4.6 MiB tensors, and np.clip between", repository, "clip", _frames(_FRAMES))


# Without a GPU, the two networks are shrunk: that tries the benchmark, and says nothing of their cost.
MODELS: dict[str, Callable[[Path, bool], Served]] = {"resnet": resnet, "gpt2": gpt2, "clip": clip}
