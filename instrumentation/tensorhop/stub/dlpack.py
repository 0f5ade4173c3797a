"""Asks a tensor for its DLPack form, which is the only way to learn a GPU tensor's dtype, and leaks no tensor by it.

Triton's to_dlpack takes a reference to the tensor before it looks at the dtype, and keeps it if it then refuses: for
BF16 up to 24.07, and in every release for a type that it does not know, such as complex.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any, Callable

_LEAKING_REFUSAL = "DType code"
_MAX_REFUSED = 1024

_release = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_DecRef", ctypes.pythonapi))


class Capsules:
    def __init__(self, to_dlpack: Callable[[Any], Any]) -> None:
        self._to_dlpack = to_dlpack
        self._refused: set[tuple[str, int]] = set()

    def of(self, tensor: Any, name: str, rank: int) -> Any:
        """None if it has none. A refusal also leaks a few bytes that we cannot free, so none is provoked twice."""
        if (name, rank) in self._refused:
            return None
        references = sys.getrefcount(tensor)
        try:
            return self._to_dlpack(tensor)
        except Exception as error:
            # The count alone could be another thread's doing, and the words alone a release's that has no leak.
            if sys.getrefcount(tensor) > references and _LEAKING_REFUSAL in str(error):
                _release(tensor)
        if len(self._refused) < _MAX_REFUSED:
            self._refused.add((name, rank))
        return None
