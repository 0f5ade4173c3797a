"""Whether the model's code keeps the outputs of its BLS calls, each of which holds on to shared memory."""

from __future__ import annotations

from collections import deque
from typing import Any, Callable
from weakref import ref

from tensorhop.stub.tracked import TrackedCall

_REMEMBERED, _ENOUGH = 64, 8


class KeptOutputs:
    def __init__(self, as_numpy: Callable[[Any], Any]) -> None:
        self._as_numpy = as_numpy
        self._latest: deque[tuple[TrackedCall, list[Callable[[], Any]]]] = deque(maxlen=_REMEMBERED)
        self._has_news = False
        self._found: tuple[str, str] | None = None

    def watch(self, call: TrackedCall, tensors: list[Any]) -> None:
        """A tensor's array lives as long as the code holds the array, the tensor or its response."""
        try:
            arrays: list[Callable[[], Any]] = [ref(self._as_numpy(tensor)) for tensor in tensors if tensor.is_cpu()]
        except Exception:
            return  # BF16 has no NumPy form.
        self._latest.append((call, arrays))
        self._has_news = True

    def find(self) -> tuple[str, str] | None:
        """The line and the callee of a call, all of whose latest outputs have outlived their requests."""
        if self._has_news:
            self._has_news = False
            outlived: dict[tuple[str, str], list[bool]] = {}
            for call, arrays in self._latest.copy():
                if call.owner.ended and call.line:
                    is_kept = any(array() is not None for array in arrays)
                    outlived.setdefault((call.line, call.model), []).append(is_kept)
            self._found = next((call for call, kept in outlived.items() if len(kept) >= _ENOUGH and all(kept)), None)
        return self._found
