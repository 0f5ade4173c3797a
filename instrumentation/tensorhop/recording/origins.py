"""Where each request comes from, and so whether it is recorded."""

from __future__ import annotations

import re
from typing import Any

from tensorhop.spans import context
from tensorhop.spans.sampling import Sampler
from tensorhop.spans.span import OriginFields
from tensorhop.triton.pb_utils import PbUtils
from tensorhop.wire import MAX_WEIGHT

_MAX_CALLERS = 256
_IDS = re.compile(re.escape(context.HEAD) + "([0-9a-f]{16}):([0-9a-f]{16})")
_IDS_END = len(context.HEAD) + 16 + 1 + 16
_TRACEPARENT = re.compile(r"\b00-([0-9a-f]{32})-")


class Origins:
    def __init__(self, pb_utils: PbUtils, sampler: Sampler, traced: bool, led: bool = False) -> None:
        self._pb_utils = pb_utils
        self._sampler = sampler
        self._traced = traced
        self._led = led
        # By the whole text of a request's parameters.
        self.unsampled_callers: dict[str, str] = {"{}": context.LED} if led else {}
        self.sampled_callers: dict[str, tuple[float, str]] = {}  # by what follows the ids in that text

    def origin_of(self, request: Any, parameters: str, request_id: str, now: int) -> OriginFields:
        """Takes the caller's trace and its decision, or else decides."""
        known = self.sampled_callers.get(parameters[_IDS_END:])
        if known is not None and (ids := _IDS.match(parameters)):
            return known[0], known[1], ids[1], ids[2], None, False
        found = context.find(parameters)
        if found is not None and not (self._led and self._traced):
            return self._inherited(found)
        match = _TRACEPARENT.search(self._pb_utils.trace_context(request) or "") if self._traced else None
        otel_trace_id, sampler = match[1] if match else None, self._sampler
        if found is not None:
            return (*self._inherited(found)[:4], otel_trace_id, False)
        return sampler.weigh(now, otel_trace_id or request_id), "", "", "", otel_trace_id, sampler.id_repeated

    def _inherited(self, found: re.Match[str]) -> OriginFields:
        """Also remembers the caller, so that the like of this context can be read with a look-up."""
        trace_id, call_id, weight_text, caller = found.groups()
        parameters = found.string
        worth_knowing = len(parameters) < 200 and len(self.unsampled_callers) + len(self.sampled_callers) < _MAX_CALLERS
        if not (trace_id and call_id):
            if worth_knowing and not call_id:
                self.unsampled_callers[parameters] = caller
            return None, caller, "", call_id, None, False
        weight = min(float(weight_text), MAX_WEIGHT)
        if worth_knowing and found.start(1) == len(context.HEAD) and not (self._led and self._traced):
            self.sampled_callers[parameters[found.end(2) :]] = (weight, caller)
        return weight, caller, trace_id, call_id, None, False
