"""Puts this stub under the tap's lead: the tap then decides which requests are recorded, and joins their spans."""

from __future__ import annotations

import os
import struct

from tensorhop.common.server import Server
from tensorhop.tap.settings import encode_sample

_REQUEST = struct.Struct("=3Q256s256s")  # tap/leads.c's `struct lead_request`


def has_tap(server: Server) -> bool:
    return os.environ.get("TENSORHOP_TAP_PID") == str(server.pid)


def ask_to_be_led(args: dict[str, str], decoupled: bool, sample: float | None) -> bool:
    """The tap reads this once initialize has returned. False if it cannot be asked."""
    names = (args[key].encode(errors="surrogateescape") for key in ("model_name", "model_instance_name"))
    request = _REQUEST.pack(int(args["model_version"]), decoupled, encode_sample(sample), *names)
    try:
        pipe = os.open(os.environ.get("_TENSORHOP_TAP_LEADS", ""), os.O_WRONLY | os.O_NONBLOCK)
        try:
            return os.write(pipe, request) > 0
        finally:
            os.close(pipe)
    except OSError:
        return False
