"""Builds a tap's batches, and feeds them to a Hub whose clock they move."""

import json

from tests.support.batches import MS, START_NS, Clock, new_id
from tests.support.hub import Hub, Scope


def at(ms):
    return START_NS + int(ms * MS)


def served(model, arrived_ms, end_ms, start_ms=None, parent=None, execution=(), **more):
    """`execution=None` is for a request that no instance ran."""
    request = {"id": new_id(), "model": model, "version": "1", "arrived_ns": at(arrived_ms), "end_ns": at(end_ms)}
    if execution is not None:
        request["execution"] = {"start_ns": at(arrived_ms if start_ms is None else start_ms), **dict(execution)}
    if parent is not None:
        request |= {"parent_id": parent["id"], "caller": None if more.get("step") else parent["model"]}
    return request | more


def still_open(model, state, quiet_s, parent=None, **more):
    times = {"age_ns": int(quiet_s * 1e9), "quiet_ns": int(quiet_s * 1e9)}
    return {"id": new_id(), "model": model, "state": state, "parent_id": parent and parent["id"], **times, **more}


class Tapped:
    def __init__(self, **configs):
        self.clock = Clock()
        self.hub = Hub(clock=self.clock)
        self._configs = {model: {"backend": "onnxruntime", **config} for model, config in configs.items()}
        self._tap = {"id": new_id(), "server": "test:8000", "state": {"state": "on"}, "probe": {"state": "off"}}
        self._sequence = 0

    def batch(self, *trees, weight=1, **more):
        """Each tree is a list of requests, from which the counts follow."""
        models = {}
        for request in (request for tree in trees for request in tree):
            rises = models.setdefault(request["model"], {"requests": 0, "errors": 0, "queue": {"0": [0, 0]}})
            rises["requests"] += 1
            rises["errors"] += "error" in request
            rises["queue"]["0"][0] += 1
        self._sequence += 1
        times = {"made_ns": self.clock.now_ns, "sent_ns": self.clock.now_ns}
        head = {"version": 2, "sequence": self._sequence, "tap": self._tap, "configs": self._configs, "lists_all": True}
        listed = [{"requests": tree, "weight": weight} for tree in trees]
        return json.dumps({**head, **times, "rises": {"models": models}, "trees": listed, **more}).encode()

    def send(self, *trees, **more):
        self.hub.ingest(self.batch(*trees, **more))
        self.wait(1)

    def wait(self, seconds):
        self.clock.now_ns += int(seconds * 1e9)
        self.hub.tick()

    def findings(self, rule=None):
        return [found for found in self.hub.findings(Scope())["findings"] if rule in (None, found["rule"])]

    def verdict(self):
        return self.hub.findings(Scope())["verdict"]
