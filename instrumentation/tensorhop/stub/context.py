"""Trace context, as the request parameter that carries it from a caller to an instrumented callee."""

from __future__ import annotations

import re

KEY = "tensorhop_context"
LED = "00000000"  # in place of a caller, between a stub and the tap that leads it

# trace:call:weight:caller. The first two are empty for a request that is not recorded. Under the tap's lead, a stub
# gets its request's id as both, or as the second alone, and gives it back in the same place.
_VALUE = r"([0-9a-f]{16}|):([0-9a-f]{16}|):(\d{1,10}(?:\.\d{1,20})?):([0-9a-f]{8})"
find = re.compile(f'"{KEY}": ?"{_VALUE}"').search


def recorded(trace_id: str, call_id: str, weight: float, caller: str) -> str:
    return f"{trace_id}:{call_id}:{weight}:{caller}"


def unrecorded(caller: str, request: str = "") -> str:
    return f":{request}:0:{caller}"


def hide(parameters: str) -> str:
    """Cuts the text, so that what is left is to the byte what the model would have seen without us."""
    match = find(parameters)
    if match is None:
        return parameters
    before, after = parameters[: match.start()], parameters[match.end() :]
    return before + after.lstrip(", ") if before.endswith("{") else before.rstrip(", ") + after
