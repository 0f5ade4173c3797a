"""Triton's classes and their unpatched methods. What an older Triton lacks is found out here."""

from __future__ import annotations

import importlib
import re
from typing import Any, Callable

from tensorhop.common.facts import DLPACK_CUDA, MAX_TEXT, ON_CPU

FINAL, RESCHEDULE = 1, 2  # a response's flag, and a request's


class PbUtils:
    def __init__(self, module: Any = None) -> None:
        # pb_utils gets these names only after model.py has been imported.
        self.module = module or importlib.import_module("c_python_backend_utils")
        request = self.request_class = self.module.InferenceRequest
        tensor = self.tensor_class = self.module.Tensor
        self.response_class = self.module.InferenceResponse
        self.sender_class = getattr(self.module, "InferenceResponseSender", None)

        self.as_numpy = tensor.as_numpy
        self.to_dlpack = tensor.to_dlpack
        self.device: Callable[[Any], tuple[int, int]] = getattr(
            tensor, "__dlpack_device__", lambda held: ON_CPU if tensor.is_cpu(held) else (DLPACK_CUDA, 0)
        )
        self.inputs = request.inputs
        self.request_id = request.request_id
        self.parameters: Callable[[Any], str] = getattr(request, "parameters", lambda _: "")

        # pybind11 puts the signature in the docstring, and the order has changed between releases.
        self.argument_names = re.findall(r", (\w+): ", (request.__init__.__doc__ or "").split("\n")[0])
        self.takes_parameters = "parameters" in self.argument_names
        traced = hasattr(getattr(self.module, "InferenceTrace", None), "get_context")
        self.trace_context: Callable[[Any], str | None] = (
            (lambda request: request.trace().get_context()) if traced else (lambda _: None)
        )


def error_message(response: Any) -> str:
    return text_of(lambda error: error.message(), response.error()) or "An error without a message."


def text_of(getter: Callable[[Any], str], holder: Any) -> str:
    try:
        return getter(holder)[:MAX_TEXT]
    except UnicodeDecodeError:
        return ""  # Clients can send any bytes, and that is not a fault.
