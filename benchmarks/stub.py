"""What the mixin adds to a stub: import time, memory, and growth over 20,000 recorded requests."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.load import chain, chain_client, discarder, resident_mb
from tests.support.triton import Triton

_REQUESTS = 20_000
_IMPORT = """
import c_python_backend_utils as native
started = time.perf_counter()
{}
IMPORT_MS = 1000 * (time.perf_counter() - started)
"""
_TOP = """
if get(request).shape() == [1]:
    return tensor("Y", np.array([os.getpid(), IMPORT_MS, native.shared_memory.free_memory() / 1024], "f"))
return first(bls("middle", get(request)).exec())
"""


def _ask(triton: Triton) -> tuple[float, float, float]:
    """The stub's memory in MB, its import time in ms, and Triton's free shared memory in KiB."""
    time.sleep(0.5)
    pid, import_ms, free_kib = triton.infer("top", {"X": np.ones(1, np.float32)})["Y"].tolist()
    return resident_mb(int(pid)), import_ms, free_kib


def run(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, discarder() as url:
        plain, mixed = chain(Path(scratch, "plain"), mixin=False), chain(Path(scratch, "mixed"), mixin=True)
        plain.model("top", _TOP, top=_IMPORT.format(""))
        # With all that the mixin imports while the model loads.
        mixed.model("top", _TOP, top=_IMPORT.format("import tensorhop, tensorhop.stub.instance"))
        source = mixed.path / "top/1/model.py"
        source.write_text(source.read_text().replace("Model():", "Model(tensorhop.TensorHopMixin):"))
        env = {"TENSORHOP_URL": url, "TENSORHOP_SAMPLE": "1"}
        imports = []
        for _ in range(min(rounds, 5)):
            with Triton(mixed, env) as triton:
                imports.append(_ask(triton)[1])
        print(f"import time: {statistics.median(imports):.0f} ms (median of {len(imports)} loads)")

        with Triton(plain) as bare, Triton(mixed, env) as watched:
            bare_client, client = chain_client(bare.port), chain_client(watched.port)
            for _ in range(5000):
                bare_client.send()
                client.send()
            bare_mb = _ask(bare)[0]
            for sent in range(0, _REQUESTS + 1, _REQUESTS // 4):
                memory_mb, _, free_kib = _ask(watched)
                print(
                    f"after {sent:7,} more requests: {memory_mb - bare_mb:+.1f} MB, {memory_mb / bare_mb:.2f} of an "
                    f"uninstrumented stub; shared memory free {free_kib:.1f} KiB"
                )
                for _ in range(_REQUESTS // 4 if sent < _REQUESTS else 0):
                    client.send()
