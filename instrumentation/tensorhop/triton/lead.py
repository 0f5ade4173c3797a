"""Puts this stub under the tap's lead: the tap then decides which requests are recorded, and joins their spans."""

from __future__ import annotations

import contextlib
import os

from tensorhop.triton.server import Server

_AUTO, _WEIGHT_ONE = 2**64 - 1, 1_000_000


def has_tap(server: Server) -> bool:
    return os.environ.get("TENSORHOP_TAP_PID") == str(server.pid)


def ask_to_be_led(folder: str, args: dict[str, str], decoupled: bool, sample: float | None) -> bool:
    """Leaves the file that tap/instances.c reads once initialize has returned. False if it cannot be written."""
    hashed = 0xCBF29CE484222325
    for byte in "{model_name}\0{model_version}\0{model_instance_name}\0".format_map(args).encode():
        hashed = (hashed ^ byte) * 0x100000001B3 % 2**64
    weight = _AUTO if sample is None else round(_WEIGHT_ONE / sample) if sample else 0
    path = os.path.join(folder, f"{hashed:016x}.lead")
    with contextlib.suppress(OSError):
        with open(path, "w") as file:
            file.write(f"{decoupled:d} {weight}")
        return True
    return False
