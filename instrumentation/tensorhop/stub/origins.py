"""Where each request comes from, and so whether it is recorded."""

from __future__ import annotations

import re
from typing import Any

from tensorhop.common.wire import MAX_WEIGHT
from tensorhop.stub import context
from tensorhop.stub.pb_utils import PbUtils, text_of
from tensorhop.stub.sampler import Sampler
from tensorhop.stub.tracked import Origin

_TRACEPARENT = re.compile(r"\b00-([0-9a-f]{32})-")
UNNAMED: Origin = (None, context.LED, "", "", None, False)  # The tap neither records it nor gave its id.


class Origins:
    def __init__(self, pb_utils: PbUtils, sampler: Sampler | None, traced: bool) -> None:
        """There is no `sampler` where the tap decides."""
        self._pb_utils = pb_utils
        self._sampler = sampler
        self._traced = traced

    def origin_of(self, request: Any, now: int) -> Origin:
        """Takes the caller's trace and its decision, or else decides."""
        try:
            parameters = self._pb_utils.parameters(request)
            found = context.find(parameters) if context.KEY in parameters else None
        except UnicodeDecodeError:
            found = None  # Clients can send any bytes, and that is not a fault.
        sampler = self._sampler
        if found is not None:
            trace_id, call_id, weight, caller = found.groups()
            if not (trace_id and call_id):
                return None, caller, "", call_id, None, False
            otel_trace_id = self._otel_trace_id(request) if self._traced and sampler is None else None
            return min(float(weight), MAX_WEIGHT), caller, trace_id, call_id, otel_trace_id, False
        if sampler is None:
            return UNNAMED
        otel_trace_id = self._otel_trace_id(request) if self._traced else None
        drawn = sampler.weigh(now, otel_trace_id or text_of(self._pb_utils.request_id, request))
        return drawn, "", "", "", otel_trace_id, sampler.id_repeated

    def _otel_trace_id(self, request: Any) -> str | None:
        match = _TRACEPARENT.search(self._pb_utils.trace_context(request) or "")
        return match[1] if match else None
