"""Event batches for what no small Triton can show: hundreds of models, a rare flip, hostile names on a GPU."""

import time
import uuid
from collections import Counter, defaultdict

from tensorhop.common.wire import BATCH_VERSION, EVENTS_PATH

_STEP_NS = 100_000


class ConstructedServer:
    """`request` gathers spans, and `send` posts one batch for each model that has some."""

    def __init__(self, service, name="constructed:8000", tensor="X"):
        self.name = name
        self._service = service
        self._tensor = tensor
        self._id = uuid.uuid4().hex[:16]
        self._spans = defaultdict(list)
        self._requests = Counter()
        self._calls = defaultdict(Counter)
        self._sequence = 0

    def request(self, model, callees=None, *, device="cpu", arrives=None, returns=None, **span):
        """
        `callees` maps a model to those that it calls. Tensors are on `device`, but a callee's input is on `arrives`
        and its output on `returns` if those are given. `span` sets fields of the entry span. Gives the trace id.
        """
        trace_id = uuid.uuid4().hex
        clock = iter(range(time.time_ns() - 10**8, 2**62, _STEP_NS))

        def seen(role, where, call=None):
            name = self._tensor if role.endswith("input") else f"{self._tensor}_out"
            shape = {"dtype": "FP32", "shape": [1, 1024, 1024], "bytes": 4 * 2**20}
            return {"name": name, "role": role, "device": where, "at_ns": next(clock), "call": call, **shape}

        def run(name, call_id):
            start_ns, calls = next(clock), []
            tensors = [seen("input", arrives if call_id and arrives else device)]
            for index, callee in enumerate((callees or {}).get(name, ())):
                tensors.append(seen("call_input", device, index))
                call = {"id": uuid.uuid4().hex, "model": callee, "start_ns": next(clock), "expected_spans": 1}
                run(callee, call["id"])
                calls.append({**call, "end_ns": next(clock), "responses": 1})
                tensors.append(seen("call_output", returns or device, index))
                self._calls[name][callee] += 1
            tensors.append(seen("output", returns if call_id and returns else device))
            if call_id and arrives == "cpu":
                # As the callee's source would say. Without it, the upload is only a possible round trip.
                tensors[-1]["links"] = [{"origin": "tensor", "index": 0, "certainty": "traced"}]
            times = {"start_ns": start_ns, "end_ns": next(clock), "weight": span.get("weight", 1)}
            ids = {"id": uuid.uuid4().hex, "trace_id": trace_id, "call_id": call_id}
            own = {"probed": span.get("probed", False)} if call_id else span
            self._spans[name].append({**ids, **times, "tensors": tensors, "calls": calls, **own})
            self._requests[name] += round(times["weight"])

        run(model, None)
        return trace_id

    def send(self, counters=None, **process):
        self._sequence += 1
        for model, spans in self._spans.items():
            identity = {"id": uuid.uuid5(uuid.NAMESPACE_OID, self._id + model).hex, "instance": f"{model}_0"}
            batch = {
                "version": BATCH_VERSION,
                "sequence": self._sequence,
                "made_ns": time.time_ns(),
                "sent_ns": time.time_ns(),
                "process": {**identity, "server": self.name, "model": model, **process},
                "counters": {"requests": self._requests[model], "calls": self._calls[model], **(counters or {})},
                "spans": spans,
            }
            response = self._service.http.post(EVENTS_PATH, json=batch)
            assert response.is_success, response.text
        self._spans.clear()


def send_large_graph(server, models=200):
    """One connected graph: a fifth are entry pipelines, which share stages, which share the leaves that they call."""
    entries, stages = models // 5, models * 2 // 5
    leaves = models - entries - stages
    callees = {f"entry_{n:03}": [f"stage_{(2 * n + k) % stages:03}" for k in range(4)] for n in range(entries)}
    callees |= {f"stage_{n:03}": [f"leaf_{(n + k) % leaves:03}" for k in (0, 3)] for n in range(stages)}
    for n in range(entries):
        server.request(f"entry_{n:03}", callees)
    server.send()
