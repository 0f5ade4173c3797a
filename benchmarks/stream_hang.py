"""How often a fresh stub hangs on its first stream of GPU tensors, with and without tensorhop.

The race is Triton's own, as docs/limits.md says. The first hang of each side leaves its backtraces and log in FOLDER.
"""

import argparse
import math
import random
import shutil
import subprocess
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import numpy as np
from tritonclient.utils import InferenceServerException

from benchmarks.as_run import as_run
from tensorhop.cli.terminal import interrupt_on_stop_signals
from tests.gpu import case_models
from tests.support.machine import has_gpu
from tests.support.repository import Repository
from tests.support.service import Service
from tests.support.tap_process import children
from tests.support.triton import Triton

_SIDES = ("uninstrumented", "tensorhop")
_WHERE_IT_WAITS = "GetCUDAMemoryPoolAddress"
_COMPILE_WITHIN_S, _DEBUG_WITHIN_S = 40, 60
_Outcome = Literal["answered", "hung", "failed"]


def _repository(path: Path) -> Repository:
    """Without a GPU, NumPy stands in for CuPy. Nothing can hang then, but the script can be tried."""
    repository = case_models.streams(path)
    for file in () if has_gpu() else [*path.glob("*/config.pbtxt"), *path.glob("*/1/model.py")]:
        file.write_text(file.read_text().replace("import cupy", "import numpy").replace("KIND_GPU", "KIND_CPU"))
    return repository


def _first_stream(triton: Triton, wait_s: float) -> _Outcome:
    try:
        triton.infer("reads_stream", {"X": np.ones(2**18, np.float32)}, timeout_s=wait_s)
    except TimeoutError:
        return "hung"
    except (InferenceServerException, OSError):
        return "failed"
    return "answered"


def _backtraces(pid: int) -> str:
    debugger = shutil.which("gdb") or shutil.which("cuda-gdb")
    if debugger is None:
        return "Neither gdb nor cuda-gdb is installed."
    command = [debugger, "-nx", "-batch", "-p", str(pid), "-ex", "thread apply all bt 40"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_DEBUG_WITHIN_S)
    except subprocess.TimeoutExpired:
        return f"{debugger} did not finish within {_DEBUG_WITHIN_S} s."
    return done.stdout + done.stderr


def _keep_evidence(triton: Triton, outcome: _Outcome, file: Path) -> None:
    stubs = {pid: command.split("\0") for pid, command in children(triton.pid).items() if "backend_stub" in command}
    parts = [f"== {words[1]}\n{_backtraces(pid)}" for pid, words in stubs.items() if outcome == "hung"]
    text = "\n".join([*parts, f"== Triton's log\n{triton.log_text()}"])
    file.write_text(text)
    print(f"  {file}: {'a' if _WHERE_IT_WAITS in text else 'no'} thread is seen in {_WHERE_IT_WAITS}", flush=True)


def _chance_of_such_a_gap(hung: tuple[int, int], stubs: int) -> float:
    """Fisher's exact test, two-sided, for two groups of `stubs` each."""
    ways = [math.comb(stubs, first) * math.comb(stubs, sum(hung) - first) for first in range(sum(hung) + 1)]
    return sum(count for count in ways if count <= ways[hung[0]]) / sum(ways)


def run(folder: Path, stubs: int, at_once: int, wait_s: float) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    outcomes: dict[str, Counter[_Outcome]] = {side: Counter() for side in _SIDES}
    lock = threading.Lock()
    with tempfile.TemporaryDirectory() as scratch, Service() as service:
        repository = _repository(Path(scratch))
        # CuPy keeps the kernels that it compiles, and the wait for them would pass for a hang.
        for _ in range(3):
            with Triton(repository) as triton:
                if _first_stream(triton, _COMPILE_WITHIN_S) == "answered":
                    break

        def try_one(side: str) -> None:
            with as_run(repository, service.url) if side == "tensorhop" else Triton(repository) as triton:
                outcome = _first_stream(triton, wait_s)
                with lock:
                    outcomes[side][outcome] += 1
                    is_first = outcomes[side][outcome] == 1
                    print(f"  {side} {outcomes[side].total()}: {outcome}", flush=True)
                if is_first and outcome != "answered":
                    _keep_evidence(triton, outcome, folder / f"{side}-{outcome}.txt")

        # In pairs, so that both sides meet the same load, and a run that is cut short is still even.
        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(try_one, [side for _ in range(stubs) for side in random.sample(_SIDES, 2)]))
    for side, own in outcomes.items():
        print(f"{side}: of {stubs} fresh stubs, {own['hung']} hung for {wait_s:g} s and {own['failed']} failed")
    plain, ours = (outcomes[side]["hung"] for side in _SIDES)
    print(f"p = {_chance_of_such_a_gap((plain, ours), stubs):.3f} (Fisher's exact test, two-sided)")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stream_hang", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--stubs", type=int, default=30, help="fresh servers on each side (default 30)")
    parser.add_argument("--at-once", type=int, default=4, help="servers that run at the same time (default 4)")
    parser.add_argument("--wait", type=float, default=12, metavar="S", help="a longer wait is a hang (default 12)")
    options = parser.parse_args()
    if min(options.stubs, options.at_once, options.wait) <= 0:
        parser.error("--stubs, --at-once and --wait must be above 0")
    run(options.folder, options.stubs, options.at_once, options.wait)


if __name__ == "__main__":
    interrupt_on_stop_signals()  # or its servers would outlive it
    main()
