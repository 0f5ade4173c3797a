"""Builds wire batches, for traces that no test machine can produce, and feeds them to a Hub."""

import itertools
import json
import math

from tensorhop.common.wire import DTYPE_SIZES
from tensorhop_app.structs.queries import TraceFilter
from tests.support.hub import Hub, Scope

START_NS = 1_800_000_000_000_000_000
MS = 1_000_000
_ids = itertools.count(1)


def new_id():
    return f"{next(_ids):016x}"


def tensor(name, role, device="cpu", at_ms=0, shape=(1024, 1024), dtype="FP32", **more):
    size = math.prod(shape) * DTYPE_SIZES.get(dtype, 8)
    at_ns = START_NS + int(at_ms * MS)
    return {
        "name": name,
        "role": role,
        "dtype": dtype,
        "shape": shape,
        "bytes": size,
        "device": device,
        "at_ns": at_ns,
        **more,
    }


def call(model, start_ms, end_ms, expected_spans=1, **more):
    times = {"start_ns": START_NS + int(start_ms * MS), "end_ns": START_NS + int(end_ms * MS)}
    return {"id": new_id(), "model": model, "expected_spans": expected_spans, "responses": 1, **times, **more}


def copy(direction, size, at_ms, by="model", **more):
    at_ns = START_NS + int(at_ms * MS)
    devices = {
        "from_device": "cpu" if direction == "h2d" else "gpu:0",
        "to_device": "cpu" if direction == "d2h" else "gpu:0",
    }
    times = {"asked_ns": at_ns, "start_ns": at_ns + 1000, "duration_ns": 50_000, "returned_ns": at_ns + 60_000}
    return {"direction": direction, "bytes": size, "by": by, **devices, **times, **more}


def span(start_ms, end_ms, tensors=(), calls=(), parent=None, call=None, **more):
    """`parent` is a span, and `call` the one of its calls that this span serves."""
    span_id = new_id()
    return {
        "id": span_id,
        "trace_id": parent["trace_id"] if parent else span_id,
        "call_id": call["id"] if call else None,
        "start_ns": START_NS + int(start_ms * MS),
        "end_ns": START_NS + int(end_ms * MS),
        "tensors": list(tensors),
        "calls": list(calls),
        **more,
    }


class Stub:
    """One process. Its counters follow from the spans that it has sent."""

    def __init__(self, model, server="test:8000", config=None, **process):
        self.process = {"id": new_id(), "server": server, "model": model, "config": config or {}, **process}
        self.counters = {"requests": 0, "errors": 0, "calls": {}}
        self.sequence = 0

    def batch(self, *spans, sent_ns=START_NS + 1000 * MS, **more):
        self.sequence += 1
        for sent in spans:
            self.counters["requests"] += 1
            self.counters["errors"] += bool(sent.get("error"))
            for made in sent["calls"]:
                self.counters["calls"][made["model"]] = self.counters["calls"].get(made["model"], 0) + 1
        head = {"version": 1, "sequence": self.sequence, "made_ns": sent_ns, "sent_ns": sent_ns}
        return json.dumps({**head, "process": self.process, "counters": self.counters, "spans": spans, **more}).encode()


class Clock:
    def __init__(self):
        self.now_ns = START_NS + 1000 * MS

    def __call__(self):
        return self.now_ns


def hub_with(*batches):
    hub = Hub(clock=Clock())
    for batch in batches:
        hub.ingest(batch)
    hub.close()
    return hub


def traces_of(hub, source=None, **wanted):
    """In full, oldest first."""
    rows = hub.traces(Scope(source), TraceFilter(limit=100_000, **wanted))["traces"]
    return [hub.trace(row["id"]) for row in sorted(rows, key=lambda row: (row["start_ns"], row["id"]))]
