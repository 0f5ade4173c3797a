"""The service on one core, with its store on disk: spans a second, reads under load, and memory."""

import http.client
import json
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import workloads
from benchmarks.load import percentile, resident_mb
from tests.support.service import Service

_READS = ("/api/v1/graph?window=300", "/api/v1/findings?window=300", "/metrics")
_PACED_SPANS_PER_SECOND = 10_000
_SPANS = 1_000_000


def send(service: Service, batches: Iterator[tuple[bytes, int]], spans: int, pace: float = float("inf")) -> int:
    connection, started, sent = http.client.HTTPConnection("127.0.0.1", service.port), time.monotonic(), 0
    started_one = False
    while sent < spans:
        # Made while the service is still busy with the last, so that it does not wait for us.
        body, count = next(batches)
        if started_one:
            _await_answer(connection)
        connection.request("POST", "/api/v1/events", body, {"Content-Type": "application/json"})
        sent, started_one = sent + count, True
        time.sleep(max(0.0, started + sent / pace - time.monotonic()))
    if started_one:
        _await_answer(connection)
    return sent


def _await_answer(connection: http.client.HTTPConnection) -> None:
    response = connection.getresponse()
    assert response.status < 300, response.read()
    response.read()


def _read_p95_ms(service: Service, batches: Iterator[tuple[bytes, int]]) -> tuple[list[float], int, float]:
    times: dict[str, list[float]] = {path: [] for path in _READS}
    done = threading.Event()

    def read() -> None:
        while not done.is_set():
            for path, taken in times.items():
                started = time.perf_counter()
                service.http.get(path).raise_for_status()
                taken.append(1000 * (time.perf_counter() - started))
                time.sleep(0.15)

    reader, started = threading.Thread(target=read), time.monotonic()
    reader.start()
    sent = send(service, batches, 25 * _PACED_SPANS_PER_SECOND, _PACED_SPANS_PER_SECOND)
    rate = sent / (time.monotonic() - started)
    done.set()
    reader.join()
    return [percentile(taken, 0.95) for taken in times.values()], sent, rate


def _json_loads_rate(workload: workloads.Workload) -> float:
    """A yardstick for the machine."""
    batches = [batch for batch, _ in zip(workload.batches(), range(60), strict=False)]
    started = time.perf_counter()
    for body, _ in batches:
        json.loads(body)
    return sum(spans for _, spans in batches) / (time.perf_counter() - started)


def _measure(name: str, workload: workloads.Workload, data_dir: Path) -> None:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    with Service(data_dir=data_dir) as service:
        os.sched_setaffinity(0, cores - {max(cores)} or cores)
        batches = workload.batches()
        sent = send(service, batches, _SPANS // 4)
        memory, started = [resident_mb(service.pid)], time.monotonic()
        timed = send(service, batches, _SPANS // 2)
        rate = timed / (time.monotonic() - started)
        memory.append(resident_mb(service.pid))
        p95, paced, paced_rate = _read_p95_ms(service, batches)
        paced += send(service, batches, -(sent + timed + paced) % workload.lap_spans)
        memory.append(resident_mb(service.pid))
        time.sleep(2)
        analysed = service.metric("tensorhop_request_seconds_count") / (sent + timed + paced)
        dropped = service.metric("tensorhop_dropped_spans_total")
    os.sched_setaffinity(0, cores)
    print(f"{name}, {workload.models} models")
    print(f"  {rate:,.0f} spans/s, {rate / _json_loads_rate(workload):.2f} of json.loads on the same batches")
    print(f"  analysed {analysed:.2%}, dropped {dropped:.0f}")
    print(f"  p95 ms at {paced_rate:,.0f} spans/s: graph {p95[0]:.0f}, findings {p95[1]:.0f}, metrics {p95[2]:.0f}")
    print("  MB after 0.25, 0.75 and 1 million spans: " + ", ".join(f"{mb:.0f}" for mb in memory), flush=True)


def run(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        _measure("Three-model chain", workloads.three_model_chain(Path(scratch, "models")), Path(scratch, "chain"))
        _measure("Example models on a GPU", workloads.example_models_on_a_gpu(), Path(scratch, "gpu"))
        _measure("Ten times those", workloads.example_models_on_a_gpu(copies=10), Path(scratch, "tenfold"))
