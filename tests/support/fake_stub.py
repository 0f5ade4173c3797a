"""Stand-ins for pb_utils' classes, and a real recorder over them, for tests that need no Triton."""

import json
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from tensorhop.recording.outbox import Outbox
from tensorhop.recording.ownership import Ownership
from tensorhop.recording.recorder import Recorder
from tensorhop.spans.lines import Lines
from tensorhop.spans.sampling import Sampler
from tensorhop.spans.span import Span
from tensorhop.triton.pb_utils import PbUtils
from tensorhop.triton.registry import Registry
from tensorhop.triton.server import Server


class Tensor:
    def __init__(self, name: str, length: int = 3) -> None:
        self._name, self._array = name, np.ones(length, np.float32)

    def name(self) -> str:
        return self._name

    def as_numpy(self) -> Any:
        return self._array

    def is_cpu(self) -> bool:
        return True

    def to_dlpack(self) -> Any:
        return self._array.__dlpack__()


class Request:
    def __init__(self, request_id: str = "", parameters: dict[str, str] | None = None) -> None:
        self._id, self._parameters, self._inputs = request_id, parameters or {}, [Tensor("X")]

    def inputs(self) -> list[Tensor]:
        return self._inputs

    def request_id(self) -> str:
        return self._id

    def parameters(self) -> str:
        return json.dumps(self._parameters, separators=(",", ":"))

    def requested_output_names(self) -> set[str]:
        return {"Y"}


class Response:
    def __init__(self, *outputs: Tensor, error: str | None = None) -> None:
        self._outputs, self._error = list(outputs), error

    def output_tensors(self) -> list[Tensor]:
        return self._outputs

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> SimpleNamespace:
        return SimpleNamespace(message=lambda: self._error)


class Stub:
    """A model `m` with the outputs Y and Z, on a host without a GPU."""

    def __init__(self, sample: float = 1.0, decoupled: bool = False, buffer_bytes: int = 2**22) -> None:
        self.pb_utils = PbUtils(SimpleNamespace(InferenceRequest=Request, InferenceResponse=Response, Tensor=Tensor))
        self.outbox = Outbox(buffer_bytes)
        self.recorder = Recorder(
            "m",
            {"decoupled": decoupled, "outputs": [{"name": "Y"}, {"name": "Z"}]},
            self.pb_utils,
            Sampler(sample),
            Ownership(install_hooks=lambda _: None),
            Registry(Server(), None, "/repository/m"),
            self.outbox,
            Lines("/repository/m", "1"),
            probe=None,
            traced=False,
        )

    def execute(self, requests: Sequence[Request], responses: Any = None, error: str | None = None) -> None:
        """By default, each request is answered with Y."""
        execution = self.recorder.begin(list(requests), now=1000, idle_since_ns=400)
        if responses is None and error is None:
            responses = [Response(Tensor("Y")) for _ in requests]
        self.recorder.end(execution, responses, error)

    def finished(self) -> list[Span]:
        return self.outbox.take_finished([])
