"""
Runs that need a GPU. Each writes recordings, and what it observed from outside, into a folder; tests/replay
judges those, both live and from the copies in tests/recordings. To renew the copies, on a GPU:

    python -m tests.gpu.scenarios FOLDER [SCENARIO...]
"""

import contextlib
import json
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tensorhop.cli.loopback import answers, free_port
from tensorhop.common.wire import HEARTBEAT_S
from tensorhop_app.resources import models_dir
from tests.gpu import case_models
from tests.gpu.backends_scenario import backends
from tests.gpu.corpus_scenario import corpus
from tests.gpu.lost_write_scenario import lost_write
from tests.gpu.onnx_scenario import onnx_runtime
from tests.gpu.servers import LARGE_POOL, Oracle, digest, in_parallel, watched
from tests.gpu.walkthrough import walkthrough
from tests.support.command import Running, closed_url
from tests.support.edits import apply_edits
from tests.support.machine import clean_environment, has_onnx_runtime
from tests.support.recorder import recording
from tests.support.triton import FAULT, infer, require_triton
from tests.support.wait import until

CAUSES = ("forced_cpu_input", "preferred_memory", "model_code", "cpu_step")
PIPELINES = ("pipeline", *(f"pipeline_{cause}" for cause in CAUSES))
PYTORCH_EXAMPLES = Path(__file__).parents[2] / "examples" / "pytorch"
ELEMENTS = 2**21
TIMED_REQUESTS = 15
FIX_SIZES = {"4KiB": 4 * 2**10, "4MiB": 4 * 2**20, "16MiB": 16 * 2**20, "64MiB": 64 * 2**20}


def image(seed):
    random = np.random.default_rng(seed)
    pixels = random.integers(0, 60, (720, 1280, 3), dtype=np.uint8)
    for top, left in zip(random.integers(0, 660, 8), random.integers(0, 1220, 8), strict=True):
        pixels[top : top + 60, left : left + 60] = random.integers(100, 256, 3)
    return {"IMAGE": pixels}


def vector(size=262144, name="X"):
    return {name: np.random.default_rng().random(size, dtype=np.float32)}


def _send_images(triton, count, models=PIPELINES):
    """Returns each pipeline's outputs."""
    outputs = {model: [] for model in models}
    for number in range(count):
        inputs = image(number)
        for model in models:
            outputs[model].append(triton.infer(model, inputs, f"frame-{number}"))
    return outputs


def examples(out, scratch):
    oracle = Oracle(scratch / "copies.jsonl")
    # The PyTorch models import nothing of ours, so they need TENSORHOP_AUTO, which leaves the others' mixin as it is.
    args = (LARGE_POOL, f"--model-repository={PYTORCH_EXAMPLES}")
    shown = (*PIPELINES, "torch_pipeline")
    # The tap lists every loaded model, and these would stand idle in the demo's graph.
    models = shutil.copytree(
        models_dir(), scratch / "models", ignore=shutil.ignore_patterns("rag*", "search*", "__pycache__")
    )
    with watched(models, out / "examples.log", oracle.env, args) as (triton, service):
        _send_images(triton, 3, shown)
        with recording(service, out / "examples.jsonl.gz"):
            outputs = _send_images(triton, 30, shown)
        with recording(service, out / "examples_timed.jsonl.gz"):
            oracle.one_at_a_time(triton, PIPELINES, image(0), TIMED_REQUESTS)
        images = [image(number) for number in range(16)]
        with recording(service, out / "examples_concurrent.jsonl.gz"):
            in_parallel(lambda n: triton.infer(PIPELINES[n % 5], images[n % 16]), 100)
        return {"oracle": oracle.host_copies(), "outputs": {model: digest(outputs[model]) for model in PIPELINES}}


def pytorch_run(out, scratch):
    """The PyTorch example under `tensorhop run -- tritonserver ...`, which starts the service too."""
    command, environment = require_triton().prepare(scratch / "server", clean_environment())
    url, port = closed_url(), free_port()
    command += [f"--model-repository={PYTORCH_EXAMPLES}", "--http-address=127.0.0.1", f"--http-port={port}"]
    command += ["--allow-grpc=0", "--allow-metrics=0"]
    with Running("run", "--url", url, "--", *command, env=environment) as run:
        try:
            service = SimpleNamespace(url=run.dashboard_url())
            ready = f"http://127.0.0.1:{port}/v2/health/ready"
            until(lambda: run.process.poll() is not None or answers(ready), timeout=180)
            for number in range(3):
                infer(port, "torch_pipeline", image(100 + number))
            with recording(service, out / "pytorch_run.jsonl.gz"):
                for number in range(20):
                    infer(port, "torch_pipeline", image(number))
            return {"exit_status": run.press_ctrl_c(), "faults": run.output().count(FAULT)}
        finally:
            (out / "pytorch_run.log").write_text(run.output())


def sampled(out, scratch):
    """Recorded and unrecorded requests follow each other in every stub, with no pause."""
    with watched(models_dir(), out / "sampled.log", {"TENSORHOP_SAMPLE": "0.5"}) as (triton, service):
        _send_images(triton, 6)
        images = [image(number) for number in range(16)]
        with recording(service, out / "sampled.jsonl.gz"):
            in_parallel(lambda n: triton.infer(PIPELINES[n % 5], images[n % 16]), 100, concurrency=4)
    return {}


def degraded(out, scratch):
    """The mixin alone; and with no probe at all."""
    for name, env in (("stubs_only", {}), ("unprobed", {"TENSORHOP_PROBE": "0"})):
        with watched(models_dir(), out / f"{name}.log", env, inject=False, tap=False) as (triton, service):
            _send_images(triton, 2)
            with recording(service, out / f"{name}.jsonl.gz"):
                _send_images(triton, 3)
                time.sleep(HEARTBEAT_S)  # With no copies to send, the server's state comes only that often.
    return {}


def measured(out, scratch):
    repository = case_models.measured(scratch / "models")
    models = ("pytorch", "ensemble_slow", "ensemble_fixed", "two_instances")
    oracle = Oracle(scratch / "copies.jsonl")
    with watched(repository, out / "measured.log", oracle.env) as (triton, service):
        for model in models:
            in_parallel(lambda n, model=model: triton.infer(model, vector(ELEMENTS), f"warm-{model}-{n}"), 16)
        with recording(service, out / "measured_timed.jsonl.gz"):
            oracle.one_at_a_time(triton, models, vector(ELEMENTS), TIMED_REQUESTS)
        inputs = vector(ELEMENTS + 100 * 16)["X"]
        with recording(service, out / "measured_concurrent.jsonl.gz"):
            for model in models:
                in_parallel(
                    lambda n, model=model: triton.infer(model, {"X": inputs[:ELEMENTS]}, f"same-{model}-{n}"), 32
                )
                # A size of its own for each request shows whose copy each one really was.
                in_parallel(lambda n, m=model: triton.infer(m, {"X": inputs[: ELEMENTS + 16 * n]}, f"own-{m}-{n}"), 32)
        return {"oracle": oracle.host_copies()}


def no_id(out, scratch):
    """Ensembles whose steps nothing joins."""
    with watched(case_models.measured(scratch / "models"), out / "no_id.log", tap=False) as (triton, service):
        for model in ("ensemble_slow", "ensemble_fixed"):
            triton.infer(model, vector(ELEMENTS))
            time.sleep(6)  # until the other ensemble, which shares a step, no longer counts as busy
            with recording(service, out / f"{model}_no_id.jsonl.gz"):
                in_parallel(lambda n, model=model: triton.infer(model, vector(ELEMENTS)), 20, concurrency=2)
                time.sleep(3)
    return {}


def cases(out, scratch):
    repository = case_models.cases(scratch / "models")
    helpers = "from_cpu from_gpu to_cpu to_gpu numpy_on_gpu on_host helpers other_backend dtypes batched"
    models = sorted({path.name for path in repository.path.iterdir()} - set(helpers.split()))
    errors = {}

    def send(triton, count):
        for model in models:
            for _ in range(count):
                try:
                    triton.infer(model, vector() | (vector(name="Z") if model == "second_input" else {}))
                except Exception as error:
                    errors[model] = str(error).splitlines()[0]
        in_parallel(lambda n: triton.infer("batched", {"X": vector(4096 + n)["X"][None]}), 16)

    with watched(repository, out / "cases.log", tap=False) as (triton, service):
        send(triton, 1)
        with recording(service, out / "cases.jsonl.gz"):
            send(triton, 5)
    lines = {
        "numpy_on_gpu": repository.line_of("numpy_on_gpu", "as_numpy() * 2"),
        "many_reads": repository.line_of("many_reads", "float(x[i])"),
        "constant_after_download": repository.line_of("constant_after_download", "cp.asarray(self.weights)"),
    }
    return {"errors": errors, "lines": lines}


def streams(out, scratch):
    """Triton can hang on a first stream of GPU tensors, as docs/limits.md says, so this has a few tries."""
    repository = case_models.streams(scratch / "models")
    for tries in range(1, 9):
        with (
            watched(repository, out / "streams.log", tap=False) as (triton, service),
            contextlib.suppress(TimeoutError),
        ):
            infer(triton.port, "reads_stream", vector(), timeout_s=12)
            with recording(service, out / "streams.jsonl.gz"):
                triton.infer("reads_stream", vector())
            return {"tries": tries}
    raise AssertionError("Every try hung.")


def pool(out, scratch):
    repository = case_models.pool(scratch / "models")

    def run(name, args):
        with watched(repository, out / f"{name}.log", args=args, tap=False) as (triton, service):
            with recording(service, out / f"{name}.jsonl.gz"):
                for number, mebibytes in enumerate([1] * 9 + [100]):
                    triton.infer("large", {"X": np.array([mebibytes * 2**18], np.float32)}, f"{number}")
                time.sleep(3)
            return service.get("/api/v1/findings")["findings"]

    flag = run("pool_full", [])[0]["fix"].split()[-1]
    run("pool_fixed", [flag])
    return {"flag": flag}


def fixes(out, scratch):
    """Applies each printed fix to a copy, and times the two servers in turns."""
    slow_models = case_models.fixable(scratch / "slow").path
    latency_ns = {}

    def timed(triton, model, size):
        start_ns = time.perf_counter_ns()
        result = triton.infer(model, {"X": np.array([size // 4], np.float32)})["Y"]
        return time.perf_counter_ns() - start_ns, result.tolist()

    with watched(slow_models, out / "slow.log") as (slow, slow_service):
        for model in CAUSES * 3:
            timed(slow, model, FIX_SIZES["16MiB"])
        time.sleep(2)
        findings = [f for f in slow_service.get("/api/v1/findings")["findings"] if f["rule"] == "host_round_trip"]
        fixed_models = Path(shutil.copytree(slow_models, scratch / "fixed", ignore=shutil.ignore_patterns("*.pyc")))
        apply_edits(fixed_models, findings)
        with watched(fixed_models, out / "fixed.log") as (fixed, fixed_service):
            for label, size in FIX_SIZES.items():
                for model in CAUSES * 3:
                    assert timed(slow, model, size)[1] == timed(fixed, model, size)[1]
                times = {model: ([], []) for model in CAUSES}
                with (
                    recording(slow_service, out / f"slow_{label}.jsonl.gz"),
                    recording(fixed_service, out / f"fixed_{label}.jsonl.gz"),
                ):
                    for model in CAUSES * 15:
                        for server, taken in zip((slow, fixed), times[model], strict=True):
                            taken.append(timed(server, model, size)[0])
                latency_ns[label] = {model: list(map(statistics.median, times[model])) for model in CAUSES}
    return {"latency_ns": latency_ns, "edits": {finding["cause"]: finding["edits"] for finding in findings}}


SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        examples,
        pytorch_run,
        walkthrough,
        sampled,
        degraded,
        measured,
        no_id,
        cases,
        streams,
        pool,
        fixes,
        corpus,
        backends,
        *[onnx_runtime] * has_onnx_runtime(),
        lost_write,
    )
}


def run(name, out):
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        observed = SCENARIOS[name](out, Path(scratch))
    (out / f"{name}.json").write_text(json.dumps(observed, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    for chosen in sys.argv[2:] or SCENARIOS:
        run(chosen, Path(sys.argv[1]))
