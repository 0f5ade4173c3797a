"""Ten minutes of healthy mixed traffic beside processes that keep every core busy. It should raise no warning."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tensorhop.cli.terminal import interrupt_on_stop_signals
from tests.support import native
from tests.support.repository import DECOUPLED, ON_CPU, Repository
from tests.support.service import Service
from tests.support.tapped import grpc_client, grpc_inputs, stream
from tests.support.triton import Triton

_SOURCES = {
    "batched": """
        def execute(self, requests):
            rows = np.concatenate([get(request).as_numpy() for request in requests])
            time.sleep(0.008)
            return [respond(tensor("Y", row[None])) for row in rows]""",
    "fans_out": """
        async def execute(self, requests):
            (request,) = requests
            answers = await asyncio.gather(*(bls(m, get(request)).async_exec() for m in ("compiled", "computes")))
            return [respond(first(answers[0]))]""",
    "generates": """
        def execute(self, requests):
            for request in requests:
                threading.Thread(target=self.answer, args=(request.get_response_sender(),)).start()
        def answer(self, sender):
            for _ in range(np.random.randint(5, 80)):
                time.sleep(0.01)
                sender.send(respond(tensor("Y", np.ones(1, "f"))))
            sender.send(flags=1)""",
}
_CONFIGS = {
    "batched": ON_CPU + "max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 1000 }",
    "fans_out": ON_CPU.replace("{", "{ count: 2"),
    "generates": ON_CPU + DECOUPLED,
}
# Each model's clients, and the mean pause of each in seconds.
_CLIENTS = {"pipeline": (2, 0.3), "batched": (6, 0.05), "fans_out": (2, 0.3), "generates": (3, 0.5), "compiled": (1, 0)}


def _write(path: Path) -> Repository:
    repository = Repository(path)
    for name, methods in _SOURCES.items():
        repository.source(name, f"class TritonPythonModel:{methods}", config=_CONFIGS[name])
    work = 'sum(n * n for n in range(200_000))\nreturn renamed(get(request), "Y")'
    repository.model("computes", work, config=ON_CPU.replace("{", "{ count: 4"))
    repository.model("light", 'return renamed(get(request), "Y")')
    native.model(repository, "compiled", delay=5000, instances=4)
    repository.ensemble("pipeline", ["light", "compiled", "computes"])
    return repository


def _send(triton: Triton, model: str, pause_s: float, until: float) -> None:
    with grpc_client(triton) as client:
        while time.monotonic() < until:
            array = np.ones((1, 64) if model == "batched" else random.randint(1, 20_000), "f")
            stream(triton, model, array) if model == "generates" else client.infer(model, grpc_inputs(array))
            time.sleep(random.expovariate(1 / pause_s) if pause_s else 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--busy", type=int, default=os.cpu_count(), help="how many processes spin beside it")
    options = parser.parse_args()
    warnings, loads = {}, []
    with tempfile.TemporaryDirectory() as folder, Service() as service:
        env = {"TENSORHOP_URL": service.url, "TENSORHOP_AUTO": "1"}
        with Triton(_write(Path(folder)), env, grpc=True, tap=True) as triton, ThreadPoolExecutor(32) as pool:
            until = time.monotonic() + options.seconds
            spin = f"import time\nwhile time.monotonic() < {until}: pass"
            spinners = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(options.busy)]
            clients = [
                pool.submit(_send, triton, model, pause_s, until)
                for model, (count, pause_s) in _CLIENTS.items()
                for _ in range(count)
            ]
            while time.monotonic() < until:
                time.sleep(10)
                loads.append(os.getloadavg()[0])
                for window in (60, None):
                    for found in service.get("/api/v1/findings", window=window)["findings"]:
                        if found["severity"] != "info":
                            warnings[found["model"], found["rule"]] = found["summary"]
            for client in clients:
                client.result()
            for spinner in spinners:
                spinner.wait()
            requests = service.get("/api/v1/summary")["requests"]
    print(f"{requests:,} requests at a load of {min(loads):.0f} to {max(loads):.0f}: {len(warnings)} warnings")
    for (_, rule), summary in warnings.items():
        print(f"  {rule}: {summary}")


if __name__ == "__main__":
    interrupt_on_stop_signals()  # or its servers would outlive it
    main()
