"""The probe inside this stub, which records copies only while a sampled request is open."""

from __future__ import annotations

import ctypes

from tensorhop.probe import frames, locate, states
from tensorhop.probe.ring import Owner
from tensorhop.stub import cuda


class ProbeControl:
    def __init__(self, wanted: bool) -> None:
        self.gpu_name: str | None = None
        self.is_on = False  # as of the last look
        # Where the driver will load it anyway, it must at least be told that it is not wanted here.
        attached = locate.attach() if wanted or locate.path_in_server() else None
        self._library = attached[0] if attached else None
        self._ring = attached[1] if attached else None
        self._obstacle = states.SWITCHED_OFF if not wanted else states.NOT_BUILT if self._library is None else None
        if self._ring is not None:
            self._ring.claim(Owner.MIXIN)
        if not wanted or self._library is None:
            self._ring = None
            return
        frames.enable_lines(self._library)
        # Called with the GIL held: giving it up for a few microseconds could cost the model a whole time slice.
        prototype = ctypes.PYFUNCTYPE(ctypes.c_uint64, ctypes.c_uint64, ctypes.c_uint64)
        self._fingerprint = prototype(("tensorhop_probe_fingerprint", self._library))

    def look(self) -> states.State:
        self.gpu_name = self.gpu_name or cuda.gpu_in_use()
        state = self._obstacle or (states.of_ring(self._ring.header()) if self._ring else states.WAITING)
        self.is_on = state is states.ON
        return states.WAITING if self.gpu_name is None else state

    def record(self, wanted: bool) -> None:
        if self._ring is not None:
            self._ring.record(wanted)

    def fingerprint(self, address: int, size: int) -> int:
        return int(self._fingerprint(address, size)) if self._ring else 0

    def close(self) -> None:
        """The probe must not read frames while the interpreter shuts down."""
        self.record(False)
        if self._library is not None:
            self._library.tensorhop_probe_set_frames(None)
