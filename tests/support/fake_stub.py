"""Stand-ins for pb_utils' classes, and a real recorder over them, for tests that need no Triton."""

import json
import marshal
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from tensorhop.collector.drafts import DraftSpan
from tensorhop.collector.fact_reader import FactReader
from tensorhop.stub.calls import Calls
from tensorhop.stub.lines import Lines
from tensorhop.stub.ownership import Ownership
from tensorhop.stub.pb_utils import PbUtils
from tensorhop.stub.recorder import Recorder
from tensorhop.stub.rest import Rest
from tensorhop.stub.sampler import Sampler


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

    def is_cancelled(self) -> bool:
        return False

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

    def __init__(self, sample: float = 1.0, decoupled: bool = False) -> None:
        pb_utils = PbUtils(SimpleNamespace(InferenceRequest=Request, InferenceResponse=Response, Tensor=Tensor))
        config = {"decoupled": decoupled, "outputs": [{"name": "Y"}, {"name": "Z"}]}
        ownership, lines = Ownership(make_patches=lambda _: ()), Lines("/repository/m", "1")
        self.recorder = Recorder(config, pb_utils, Rest(), Sampler(sample), ownership, lines, probe=None, traced=False)
        self.calls = Calls("m", self.recorder, registry=None)
        self._reader = FactReader(self.recorder.counts.drop, copies=None)

    def execute(self, requests: Sequence[Request], responses: Any = None, error: str | None = None) -> None:
        """By default, each request is answered with Y."""
        execute = self.recorder.begin(list(requests))
        if responses is None and error is None:
            responses = [Response(Tensor("Y")) for _ in requests]
        self.recorder.end(execute, responses, error and ValueError(error))

    def finished(self) -> list[DraftSpan]:
        facts = marshal.loads(marshal.dumps(self.recorder.facts))
        self.recorder.facts.clear()
        return self._reader.read(facts)

    def counters(self, *names: str) -> list[Any]:
        return [self.recorder.counts.read()[name] for name in names]
