"""A copy as the probe measured it."""

from __future__ import annotations

from typing import Any, NamedTuple

DIRECTIONS = ("h2d", "d2h", "d2d", "p2p")


class CopyRecord(NamedTuple):
    call_start_ns: int
    call_end_ns: int
    start_ns: int
    end_ns: int
    bytes: int
    source: int
    target: int
    thread: int
    fingerprint: int
    direction: int
    pinned: int
    from_gpu: int
    to_gpu: int
    stack: int = 0  # its number among the ring's descriptions

    @property
    def asked_ns(self) -> int:
        return self.call_start_ns

    @property
    def is_timed(self) -> bool:
        return bool(self.start_ns)

    def to_wire(self) -> dict[str, Any]:
        """Addresses and the fingerprint stay behind."""
        direction = DIRECTIONS[self.direction]
        return {
            "direction": direction,
            "bytes": self.bytes,
            "from_device": "cpu" if direction == "h2d" else f"gpu:{self.from_gpu}",
            "to_device": "cpu" if direction == "d2h" else f"gpu:{self.to_gpu}",
            "asked_ns": self.asked_ns,
            "returned_ns": self.call_end_ns,
            "start_ns": self.start_ns or self.asked_ns,
            "duration_ns": self.end_ns - self.start_ns if self.is_timed else None,
            "pinned": bool(self.pinned),
        }
