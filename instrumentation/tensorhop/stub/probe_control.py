"""The probe inside this stub: starts it once CUDA is in use, and tells it when no sampled request is open."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

from tensorhop.probe import frames, locate, states
from tensorhop.probe.ring import Ring
from tensorhop.stub import cuda
from tensorhop.stub.transparent import transparent


class ProbeControl:
    def __init__(self, wanted: bool, defers_timing: bool = False) -> None:
        self.gpu_name: str | None = None
        self.is_on = False  # as of the last look
        self.resting = ctypes.c_int()
        self._ring: Ring | None = None
        self._library = locate.load()
        self._obstacle = states.NOT_BUILT if self._library is None else None
        self._makes_way = False
        self.defers_timing = False
        if self._library is None:
            return
        if not wanted or locate.foreign_injection():
            self._obstacle = states.TAKEN if wanted else states.SWITCHED_OFF
            self._library.tensorhop_probe_stop()
            return
        self.resting = ctypes.c_int.in_dll(self._library, "tensorhop_probe_resting")
        # Loading weights is no reason to begin timing.
        self.resting.value = self.defers_timing = defers_timing
        if defers_timing:
            self._library.tensorhop_probe_defer_timing()
        else:
            self._library.tensorhop_probe_want_timing()
        frames.enable_lines(self._library)
        # Called with the GIL held: giving it up for a few microseconds could cost the model a whole time slice.
        prototype = ctypes.PYFUNCTYPE(ctypes.c_uint64, ctypes.c_uint64, ctypes.c_uint64)
        self._fingerprint = prototype(("tensorhop_probe_fingerprint", self._library))
        self._make_way_for_torch_profiler()

    @property
    def state(self) -> states.State:
        if self.gpu_name is None:
            return states.WAITING
        return self._obstacle or (states.of_ring(self._ring.header()) if self._ring else states.WAITING)

    def fingerprint(self, address: int, size: int) -> int:
        return int(self._fingerprint(address, size)) if self._ring else 0

    def start_if_cuda_in_use(self) -> None:
        self.gpu_name = self.gpu_name or cuda.gpu_in_use()
        self._make_way_for_torch_profiler()
        if not (self._ring or self._obstacle or self._library is None):
            if self.gpu_name:
                locate.suggest_packages(self._library)  # initialize may have added to sys.path.
            address = self._library.tensorhop_probe_start() if self.gpu_name else self._library.tensorhop_probe_ring()
            if address:
                self._ring = Ring.at(address)
                self._ring.claim()
        self.is_on = self._ring is not None and states.of_ring(self._ring.header()) is states.ON

    def begin_timing(self) -> None:
        self.defers_timing = False
        if self._library is not None:
            self._library.tensorhop_probe_want_timing()

    def close(self) -> None:
        """The probe must not read frames while the interpreter shuts down."""
        if self._library is not None:
            self._library.tensorhop_probe_set_frames(None)

    def _make_way_for_torch_profiler(self) -> None:
        """While we hold CUPTI, torch.profiler would be refused it and lose its GPU events."""
        profiler: Any = sys.modules.get("torch.autograd.profiler")
        prepare: Any = getattr(profiler, "_prepare_profiler", None)
        library = self._library
        if prepare is None or library is None or self._makes_way:
            return

        def stop_and_prepare(*args: Any, **kwargs: Any) -> Any:
            self._obstacle = self._obstacle or states.DISPLACED
            library.tensorhop_probe_stop()
            return prepare(*args, **kwargs)

        self._makes_way, profiler._prepare_profiler = True, transparent(stop_and_prepare)
