"""Writes small Triton model repositories for tests."""

from pathlib import Path
from textwrap import dedent, indent

GPU_INPUTS = 'parameters { key: "FORCE_CPU_ONLY_INPUT_TENSORS" value: { string_value: "no" } }\n'
ON_CPU = "instance_group [{ kind: KIND_CPU }]\n"
ON_GPU = "instance_group [{ kind: KIND_GPU }]\n"
DECOUPLED = "model_transaction_policy { decoupled: true }\n"
# For a model's `top`. The mixin then asks where each tensor is and lines requests up for the probe, which stays off.
AS_IF_ON_A_GPU_HOST = "import tensorhop.common.server\ntensorhop.common.server.has_gpu = lambda: True\n"

PRELUDE = """\
import asyncio, json, os, threading, time
import numpy as np
import triton_python_backend_utils as pb_utils

def get(request, name="X"):
    return pb_utils.get_input_tensor_by_name(request, name)

def bls(model, *inputs, outputs=("Y",), **options):
    return pb_utils.InferenceRequest(
        model_name=model, inputs=list(inputs), requested_output_names=list(outputs), **options
    )

def first(response):
    if response.has_error():
        raise pb_utils.TritonModelException(response.error().message())
    return response.output_tensors()[0]

def tensor(name, array):
    return pb_utils.Tensor(name, array) if isinstance(array, np.ndarray) else pb_utils.Tensor.from_dlpack(name, array)

def renamed(given, name="X"):
    return tensor(name, given.as_numpy() if given.is_cpu() else given.to_dlpack())

def respond(*outputs):
    return pb_utils.InferenceResponse(list(outputs))
"""


def _declare(kind, tensors):
    lines = []
    for name, declared in tensors.items():
        dtype, dims, *options = (declared, [-1]) if isinstance(declared, str) else declared
        lines.append(f'{kind} {{ name: "{name}" data_type: TYPE_{dtype} dims: {dims} {" ".join(options)} }}\n')
    return "".join(lines)


class Repository:
    """Tensors are {name: dtype}, or {name: (dtype, dims, more config...)}; by default FP32 vectors X and Y."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)

    def __fspath__(self):
        return str(self.path)

    def source(self, name, code, inputs=None, outputs=None, config=ON_CPU, version=1):
        """`code` follows the prelude in model.py."""
        self._config(name, 'backend: "python"\n', inputs, outputs, config, version)
        (self.path / name / str(version) / "model.py").write_text(PRELUDE + "\n" + dedent(code))

    def model(self, name, body, inputs=None, outputs=None, config=ON_CPU, version=1, top="", init="pass", mixin=False):
        """`body` handles one `request`, and returns one output tensor or a list."""
        base = "tensorhop.TensorHopMixin" if mixin else ""
        code = (
            f"{'import tensorhop' if mixin else ''}\n{dedent(top)}\n"
            f"class TritonPythonModel({base}):\n"
            f"    def initialize(self, args):\n{indent(dedent(init), ' ' * 8)}\n"
            "    def execute(self, requests):\n"
            "        return [respond(*o) if isinstance(o, list) else respond(o) for o in map(self.run, requests)]\n"
            f"    def run(self, request):\n{indent(dedent(body), ' ' * 8)}\n"
        )
        self.source(name, code, inputs, outputs, config, version)

    def ensemble(self, name, steps, inputs=None, outputs=None):
        """Each model of `steps` takes X and gives Y, which feeds the next."""
        names = ["X", *(f"T{number}" for number in range(1, len(steps))), "Y"]
        text = ", ".join(
            f'{{ model_name: "{step}" model_version: -1 input_map {{ key: "X" value: "{taken}" }} '
            f'output_map {{ key: "Y" value: "{given}" }} }}'
            for step, taken, given in zip(steps, names, names[1:], strict=False)
        )
        self._config(name, 'platform: "ensemble"\n', inputs, outputs, f"ensemble_scheduling {{ step [{text}] }}\n", 1)

    def line_of(self, name, text, version=1):
        lines = (self.path / name / str(version) / "model.py").read_text().splitlines()
        return f"{name}/{version}/model.py:{max(number for number, line in enumerate(lines, 1) if text in line)}"

    def _config(self, name, head, inputs, outputs, rest, version):
        (self.path / name / str(version)).mkdir(parents=True, exist_ok=True)
        tensors = _declare("input", {"X": "FP32"} if inputs is None else inputs)
        tensors += _declare("output", {"Y": "FP32"} if outputs is None else outputs)
        (self.path / name / "config.pbtxt").write_text(head + tensors + rest)
