"""Endless streams of batches for the service, each made by renumbering one lap of real traffic."""

import gzip
import itertools
import json
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

from benchmarks.load import chain, chain_client
from tests.support.replay import RECORDINGS
from tests.support.service import Service
from tests.support.triton import Triton

_LAP_START_NS = 1_700_000_000 * 10**9
_LAP_PREFIX = b":17000000"  # the digits that all times within 100 seconds share


class Workload:
    def __init__(self, lines: list[bytes], copies: int = 1) -> None:
        """With `copies`, that many sets of the models take turns, each with its own model and tensor names."""
        merged: dict[str, dict[str, Any]] = {}
        for batch in (json.loads(line).get("batch") for line in lines):
            if batch:
                whole = merged.setdefault(batch["process"]["id"], {**batch, "spans": [], "server_reports": []})
                whole["spans"] += batch["spans"]
                whole["server_reports"] += batch["server_reports"]
                whole["code"] |= batch["code"]
                whole["sent_ns"] = whole["made_ns"] = batch["sent_ns"]
        self.models = copies * len({batch["process"]["model"] for batch in merged.values()})
        # The batch with tritonserver's copies first, so that a lap's traces need not wait for their copies.
        batches = sorted(merged.values(), key=lambda batch: not batch["server_reports"])
        self._laps = [_templates(batches, copy) for copy in range(copies)]
        self._spans = [len(batch["spans"]) for batch in batches]
        self.lap_spans = sum(self._spans)

    def batches(self) -> Iterator[tuple[bytes, int]]:
        """Each with its number of spans. Whole traces have been sent after every `lap_spans`."""
        for lap in itertools.count(1):
            for template, spans in zip(self._laps[lap % len(self._laps)], self._spans, strict=True):
                body = template.replace(b"LAP___", b"%06x" % lap).replace(_LAP_PREFIX, b":%d" % (17000000 + lap))
                yield body.replace(b'"SEQUENCE"', b"%d" % lap), spans


def _templates(batches: list[dict[str, Any]], copy: int) -> list[bytes]:
    first_ns = min(span["start_ns"] for batch in batches for span in batch["spans"]) - 10**10
    templates = []
    for batch in batches:
        process = {**batch["process"], "id": f"{copy}-{batch['process']['id']}"}
        text = json.dumps({**batch, "sequence": "SEQUENCE", "process": process}, separators=(",", ":"))
        text = re.sub(r'_ns":(\d{19})', lambda at: f'_ns":{max(0, int(at[1]) - first_ns) + _LAP_START_NS}', text)
        text = re.sub(r'id":"([0-9a-f]{16})"', r'id":"LAP___\1"', text)
        templates.append(re.sub(r'"(model|name|tensor)":"', rf'"\1":"{copy or ""}', text).encode())
    return templates


def example_models_on_a_gpu(copies: int = 1) -> Workload:
    """From mixins alone, in batches that every release reads."""
    recording = RECORDINGS / "released" / "5c4cd6f" / "examples.jsonl.gz"
    return Workload(gzip.decompress(recording.read_bytes()).splitlines()[1:], copies)


def three_model_chain(scratch: Path) -> Workload:
    with Service() as service:
        env = {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": "1"}
        with (
            Triton(chain(scratch, mixin=True), env) as triton,
            httpx.stream("GET", f"{service.url}/api/v1/record?seconds=4", timeout=30, trust_env=False) as response,
        ):
            time.sleep(0.2)
            client = chain_client(triton.port)
            for _ in range(200):
                client.send()
            return Workload(response.read().splitlines()[1:])
