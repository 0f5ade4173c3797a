"""Compares each model's sampled lines with py-spy's on a server without tensorhop: python -m benchmarks.lines PY_SPY

py-spy cannot see a coroutine that waits, so for `awaits` the model's code is the only check.
"""

import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tensorhop.common import processes
from tests.support.service import Service
from tests.support.tapped import X, grpc_client, grpc_inputs, stream
from tests.support.triton import Triton
from tests.triton import costly_models

SECONDS = 3
_OWN_FRAME = re.compile(r"\(\S*?(\w+/1/model\.py:\d+)\)")


def drive(triton: Triton, model: str) -> None:
    end = time.monotonic() + SECONDS
    with grpc_client(triton) as client:
        while time.monotonic() < end:
            stream(triton, model) if model == "streams" else client.infer(model, grpc_inputs(X["X"]))


def _code(folder: Path, line: str) -> str:
    file, _, number = line.rpartition(":")
    return (folder / "models" / file).read_text().splitlines()[int(number) - 1]


def by_py_spy(program: str, triton: Triton, model: str, folder: Path) -> Counter[str]:
    stubs = (pid for pid in processes.all_pids() if processes.parent_of(pid) == triton.pid)
    (pid,) = (pid for pid in stubs if any(f"/{model}/1/" in word for word in processes.command_line(pid)))
    options = f"record --idle --nonblocking --full-filenames -f raw -r 200 -d {SECONDS} -p {pid} -o".split()
    with subprocess.Popen([program, *options, folder / "raw"], stdout=subprocess.DEVNULL):
        drive(triton, model)
    samples: Counter[str] = Counter()
    for stack, _, count in (row.rpartition(" ") for row in (folder / "raw").read_text().splitlines()):
        # py-spy lists every thread. Left out are those that only wait for another, and the models' background threads.
        lines = _OWN_FRAME.findall(stack)
        if lines and "threading.py" not in stack.rpartition(";")[2] and "# idle" not in _code(folder, lines[-1]):
            samples[lines[-1]] += int(count)
    return samples


def main(program: str) -> None:
    with tempfile.TemporaryDirectory() as folder, Service() as service:
        repository = costly_models.write(Path(folder, "models"))
        with Triton(repository, {"TENSORHOP_DISABLED": "1"}, grpc=True) as triton:
            oracle = {model: by_py_spy(program, triton, model, Path(folder)) for model in costly_models.MODELS}
        with Triton(repository, {"TENSORHOP_URL": service.url}, grpc=True, tap=True) as triton:
            for model in oracle:
                drive(triton, model)
            time.sleep(3)
        for model, samples in oracle.items():
            ours = {one["line"]: one["share"] for one in service.get("/api/v1/profile", model=model)["lines"]}
            theirs = {line: count / samples.total() for line, count in samples.most_common()}
            gap = max(abs(ours.get(line, 0) - theirs.get(line, 0)) for line in ours | theirs)
            tops = [
                f"{line.rpartition(':')[2]} ({share:.0%})"
                for side in (ours, theirs)
                for line, share in [*side.items()][:1]
            ]
            print(f"{model:24} top line {', by py-spy '.join(tops)}; largest gap {100 * gap:.1f} points")


if __name__ == "__main__":
    main(sys.argv[1])
