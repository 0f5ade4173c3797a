"""Really runs a model's source over stand-in arrays that carry marks, and asks the analysis the same questions.

It needs only the standard library, so that any Python which a stub can have is able to run it.
"""

import asyncio
import importlib
import inspect
import os
import sys
import types
from textwrap import dedent, indent

from tensorhop.common.model_files import ModelFiles
from tensorhop.source.flow import DataFlow
from tensorhop.source.positions import Frame
from tensorhop.source.sources import Sources
from tensorhop.source.watch import ORIGIN, SEND, UPLOAD
from tensorhop.stub.lines import position

FOLDER, MODEL = "m/1", "m/1/model.py"
HEAD = """\
import numpy as np
import torch
import cv2
import triton_python_backend_utils as pb

{top}

class TritonPythonModel:
    def initialize(self, args):
        self.device, self.net, self.flag = "cuda", torch.nn.Conv2d(3, 3, 1), args["flag"]
{init}

    def execute(self, requests):
        return [self.run(request) for request in requests]

    def up(self, array):
        return torch.from_numpy(array).to(self.device)

    def run(self, request):
        frames = pb.get_input_tensor_by_name(request, "X").as_numpy()
        x = torch.ones(4, device=self.device)
{body}
"""


def model(body, top="", init="pass"):
    return HEAD.format(top=dedent(top), init=indent(dedent(init), " " * 8), body=indent(dedent(body), " " * 8))


def marks_in(value):
    if isinstance(value, Array):
        return set(value.memory)
    if isinstance(value, slice):
        value = (value.start, value.start and value.stop)
    items = value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else ()
    return set().union(*map(marks_in, items))


def arrays_in(value):
    items = value if isinstance(value, (list, tuple)) else ()
    return [value] if isinstance(value, Array) else [array for item in items for array in arrays_in(item)]


class Array:
    """Stands for a NumPy array, a PyTorch tensor and a pb_utils.Tensor. Views share their set of marks."""

    shape, dtype, ndim, device = (2, 2), "float32", 2, "cuda"

    def __init__(self, run, memory=(), on_gpu=False):
        self.run, self.memory, self.on_gpu = run, set(memory), on_gpu

    def as_numpy(self):
        return Array(self.run, {self.run.origin("read")})

    def cpu(self):
        return Array(self.run, {self.run.origin("download")}) if self.on_gpu else self

    get = cpu

    def to(self, where, **_):
        return self.cpu() if where == "cpu" else self.cuda() if where == "cuda" else self

    def cuda(self):
        return self if self.on_gpu else self.run.upload(self)

    def copy_(self, other):
        self[:] = other
        return self

    def __setitem__(self, index, other):
        other = other if not isinstance(other, Array) else other.cuda() if self.on_gpu else other.cpu()
        if index in (slice(None), ...):
            self.memory.intersection_update(marks_in(other))
        self.memory.update(marks_in(other), marks_in(index))

    def __getitem__(self, index):
        return self.run.compute(self, index) if marks_in(index) else self

    def __iadd__(self, other):
        self.memory.update(marks_in(other))
        return self

    def __iter__(self):
        return iter([self, self])

    def __len__(self):
        return 2

    def __bool__(self):
        return True

    def _combine(self, *others):
        return self.run.compute(self, *others)

    __add__ = __radd__ = __sub__ = __mul__ = __truediv__ = __gt__ = __lt__ = __neg__ = _combine

    def __getattr__(self, name):
        if name in ("numpy", "detach", "reshape", "squeeze"):
            return lambda *_: self
        return lambda *others, **named: self.run.compute(self, *others, **named)


class Anything(types.ModuleType):
    """A library all of whose functions compute something from their arguments."""

    def __init__(self, run, name):
        super().__init__(name)
        self.run, self.__path__ = run, []

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return Anything(self.run, f"{self.__name__}.{name}")

    def __call__(self, *given, device=None, **named):
        package, *_, name = self.__name__.split(".")
        if name in ("Conv2d", "Tracker"):
            return Anything(self.run, "object.call")
        if name == "Sequential":
            return lambda value: [value := layer(value) for layer in given][-1]
        if name in ("no_grad", "inference_mode"):
            return lambda function: function
        if name in ("ones", "zeros", "empty", "randn", "zeros_like", "randint_like"):
            return Array(self.run, on_gpu=device == "cuda")
        if name == "Tensor":
            return self.run.send(given[1])
        if name in ("from_numpy", "asarray", "as_tensor", "tensor", "from_dlpack"):
            return given[0].cuda() if device == "cuda" or package == "cupy" else given[0]
        if name == "resize":
            return self.run.compute(given[0])
        if name == "copyto":
            return given[0].copy_(given[1])
        if name == "rectangle":
            return given[0].__iadd__(given[1:])
        return self.run.compute(*given, **named)


class Module:
    def __call__(self, *given):
        return self.forward(*given)

    def to(self, _):
        return self


class Run:
    """`truth` holds each (origin, role, sink) by which data really went, within one request."""

    def __init__(self, folder, files, flag=True):
        self.folder = os.path.join(str(folder), "")
        for name, text in ({"model.py": files} if isinstance(files, str) else files).items():
            path = os.path.join(self.folder, FOLDER, name)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "w", encoding="utf-8") as file:
                file.write(dedent(text))
        self.kinds, self.pairs, self.truth, self._earlier, self._request = {}, {}, set(), [], 0
        self._execute(flag)
        self.flow = DataFlow(Sources(ModelFiles(self.folder), [FOLDER]), MODEL)
        self.flow.watch([*((ORIGIN, stack) for stack in self.kinds), *(pair[1:] for pair in self.pairs)])

    def _execute(self, flag):
        libraries = {name: Anything(self, name) for name in ("numpy", "torch", "cv2", "cupy", "vendor")}
        libraries["triton_python_backend_utils"] = Anything(self, "pb")
        libraries["torch"].nn = Anything(self, "torch.nn")
        libraries["torch"].nn.Module = Module
        before, path, writes = dict(sys.modules), list(sys.path), sys.dont_write_bytecode
        sys.modules.update(libraries)
        sys.path.insert(0, self.folder + FOLDER)
        sys.dont_write_bytecode = True
        importlib.invalidate_caches()
        try:
            instance = importlib.import_module("model").TritonPythonModel()
            instance.initialize({"flag": flag})
            for self._request in (1, 2):
                self._earlier = []
                result = instance.execute([Array(self)])
                if inspect.iscoroutine(result):
                    asyncio.run(result)
        finally:
            sys.path[:], sys.dont_write_bytecode = path, writes
            for name, module in list(sys.modules.items()):
                if name in libraries or str(getattr(module, "__file__", "")).startswith(self.folder):
                    del sys.modules[name]
            sys.modules.update(before)

    def stack(self):
        frames, frame = [], sys._getframe()
        while frame is not None:
            if frame.f_code.co_filename.startswith(self.folder):
                name = frame.f_code.co_filename[len(self.folder) :]
                frames.append(Frame(*position(name, frame.f_code, frame.f_lasti, frame.f_lineno)))
            frame = frame.f_back
        return tuple(frames)

    def origin(self, kind):
        stack = self.stack()
        self.kinds[stack] = kind
        self._earlier.append(stack)
        return stack, self._request

    def upload(self, array):
        self._arrive(UPLOAD, array)
        return Array(self, on_gpu=True)

    def send(self, array):
        self._arrive(SEND, array)
        return array

    def _arrive(self, role, array):
        sink = self.stack()
        self.pairs.update(dict.fromkeys((origin, role, sink) for origin in self._earlier))
        self.truth.update((origin, role, sink) for origin, request in array.memory if request == self._request)

    def compute(self, *given, out=None, **named):
        values = [*given, *named.values()]
        values = [list(value) if inspect.isgenerator(value) else value for value in values]
        result = Array(self, marks_in(values), any(array.on_gpu for array in arrays_in(values)))
        return result if out is None else out.copy_(result)

    def answers(self, kind="download", role=UPLOAD):
        """For each origin of that kind and each later sink: the answer, and what really happened."""
        pairs = (pair for pair in self.pairs if self.kinds[pair[0]] == kind and pair[1] == role)
        return [(self.flow.answer(*pair), pair in self.truth) for pair in pairs]
