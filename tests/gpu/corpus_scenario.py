"""
Records the models of tests/corpus, applies every exact edit to a copy, and compares the two. A case that fails is
noted and left out from then on. CORPUS_CASES, names with commas between them, runs only those cases.
"""

import contextlib
import json
import os
import re
import shutil
import statistics
import sys
import time
from pathlib import Path

import httpx
import numpy as np

from tests.gpu.servers import LARGE_POOL, Oracle, digest, in_parallel, totals, watched
from tests.support.edits import apply_edits
from tests.support.recorder import recording
from tests.support.triton import FAULT
from tests.support.wait import until

CORPUS = Path(__file__).parent.parent / "corpus"
CASES = json.loads((CORPUS / "labels.json").read_text())["cases"]
WARM_UPS, RECORDED, TOGETHER, TIMED = 3, 6, 8, 21
_AT_ONCE = min(16, os.cpu_count())
_TIMEOUT_S = 40
_ENV = {"OMP_NUM_THREADS": "4", "OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "4", "HF_HUB_OFFLINE": "1"}
# Models are loaded on request, so that one which fails gives its own error and the server stays up.
_ARGS = (
    LARGE_POOL,
    "--model-control-mode=explicit",
    "--strict-readiness=false",
    "--disable-auto-complete-config",
    "--model-load-thread-count=16",
    "--http-thread-count=16",
)


def _config(model):
    return (CORPUS / model / "config.pbtxt").read_text()


def _request(triton, case, seed):
    """The outputs for the input that `seed` gives, and the time of the request alone."""
    import tritonclient.http as http

    config = _config(case)
    name, dims = re.search(r'input { name: "(\w+)" data_type: TYPE_FP32 dims: (\[.*?\])', config).groups()
    shape = [1] * ("max_batch_size" in config) + json.loads(dims)
    data = np.random.default_rng(seed).random(shape, dtype=np.float32)
    inputs = [http.InferInput(name, shape, "FP32").set_data_from_numpy(data)]
    with http.InferenceServerClient(f"127.0.0.1:{triton.port}", network_timeout=_TIMEOUT_S) as client:
        start_ns = time.perf_counter_ns()
        result = client.infer(case, inputs, request_id=f"{case}-{seed}")
        taken_ns = time.perf_counter_ns() - start_ns
    return {output["name"]: result.as_numpy(output["name"]) for output in result.get_response()["outputs"]}, taken_ns


def _outputs(triton, case, number):
    """A model that batches gets two requests at once."""
    if "dynamic_batching" in _config(case):
        return in_parallel(lambda n: _request(triton, case, 2 * number + n)[0], 2)
    return [_request(triton, case, number)[0]]


class _Side:
    """The corpus as it was written, or as edited: the cases that still work there, and why the others don't."""

    def __init__(self, name, cases):
        self.name = name
        self.errors = {}
        self._cases = list(cases)
        self._started = time.monotonic()

    @property
    def working(self):
        return [case for case in self._cases if case not in self.errors]

    @contextlib.contextmanager
    def attempt(self, case):
        try:
            yield
        except Exception as error:
            # Of a file in a traceback, only its name is kept.
            self.errors[case] = re.sub(r"(?<![\w.])/(?:[\w.+-]+/)+", "", f"{type(error).__name__}: {error}")[:600]
            self._say(f"{case} failed: {self.errors[case]}")

    @contextlib.contextmanager
    def served(self, repository, out):
        self._oracle = Oracle(repository.with_suffix(".jsonl"))  # on both sides, so that they can be timed together
        env = _ENV | self._oracle.env
        with watched(repository, out / f"{self.name}.log", env, _ARGS, allow_faults=True) as (triton, service):
            self._load(triton)
            self._say("loaded")
            self._warm_up(triton)
            self._say("warm")
            yield triton, service

    def record(self, triton, service, out):
        """Returns the digest of each case's outputs."""
        outputs = {case: [] for case in self.working}
        with recording(service, out / f"{self.name}.jsonl.gz"):
            for number in range(RECORDED):
                for case in self.working:
                    with self.attempt(case):
                        outputs[case] += _outputs(triton, case, number)
        self._say("recorded")
        return {case: digest(outputs[case]) for case in self.working}

    def record_together(self, triton, service, out):
        """Returns the oracle's totals for each case."""
        with recording(service, out / f"{self.name}_concurrent.jsonl.gz"):
            for case in self.working:
                with self.attempt(case), self._oracle.stretch(case):
                    in_parallel(lambda n, case=case: _request(triton, case, 300 + n), TOGETHER)
        return {case: totals(copies) for case, (copies,) in self._oracle.host_copies().items()}

    def unload_all_but(self, triton, cases):
        """Each stub holds over half a GiB of the GPU, and idle ones would add noise to the timing."""
        kept = {model for case in cases for model in CASES[case]["models"]}
        with (
            httpx.Client(base_url=f"{triton.url}/v2/repository", timeout=_TIMEOUT_S, trust_env=False) as client,
            contextlib.suppress(httpx.HTTPError, AssertionError),
        ):
            for model in {model for case in self._cases for model in CASES[case]["models"]} - kept:
                client.post(f"/models/{model}/unload")
            until(lambda: "UNLOADING" not in client.post("/index").text, timeout=20)
        self._say("unloaded")

    def _load(self, triton):
        def load(case, model):
            with self.attempt(case):
                # On a busy machine, Triton can take a stub that starts slowly for dead.
                for _ in range(2):
                    response = httpx.post(
                        f"{triton.url}/v2/repository/models/{model}/load", timeout=120, trust_env=False
                    )
                    if response.is_success:
                        return
                raise RuntimeError(f"{model} did not load: {response.text}")

        def load_all(pairs):
            in_parallel(lambda n: load(*pairs[n]), len(pairs), _AT_ONCE)

        pairs = [(case, model) for case in self.working for model in CASES[case]["models"]]
        ensembles = [pair for pair in pairs if "ensemble_scheduling" in _config(pair[1])]
        load_all([pair for pair in pairs if pair not in ensembles])
        load_all(ensembles)

    def _warm_up(self, triton):
        def warm(case):
            with self.attempt(case):
                for number in range(WARM_UPS):
                    _outputs(triton, case, 100 + number)

        alone = [case for case in self.working if len(CASES[case]["models"]) == 1]
        in_parallel(lambda n: warm(alone[n]), len(alone), _AT_ONCE)
        # Triton can hang on a stub's first GPU tensor if a thread wakes late, so pipelines get a quiet machine.
        for case in self.working:
            if case not in alone:
                warm(case)

    def _say(self, text):
        print(f"{self.name}, after {time.monotonic() - self._started:.0f} s: {text}", file=sys.stderr, flush=True)


def findings_of(case, findings):
    return [finding for finding in findings if finding["model"] in CASES[case]["models"]]


def edits_of(case, findings):
    return [edit for finding in findings_of(case, findings) for edit in finding["edits"]]


def _median_latencies(cases, *servers):
    """Each of `servers` is a side and its Triton. They take turns, and which goes first alternates."""
    times = {case: {side: [] for side, _ in servers} for case in cases}

    def working():
        return [case for case in cases if not any(case in side.errors for side, _ in servers)]

    for number in range(TIMED):
        for case in working():
            for side, triton in servers[:: 1 if number % 2 else -1]:
                with side.attempt(case):
                    times[case][side].append(_request(triton, case, 200 + number)[1])
    return {case: [statistics.median(taken) for taken in times[case].values()] for case in working()}


def corpus(out, scratch):
    def copy(name):
        return shutil.copytree(CORPUS, scratch / name, ignore=shutil.ignore_patterns("__pycache__"))

    chosen = os.environ.get("CORPUS_CASES")
    before = _Side("corpus", chosen.split(",") if chosen else CASES)
    with before.served(copy("models"), out) as (triton, service):
        outputs = before.record(triton, service, out)
        findings = service.get("/api/v1/findings")["findings"]
        edits = {case: found for case in before.working if (found := edits_of(case, findings))}
        oracle = before.record_together(triton, service, out)
        before.unload_all_but(triton, edits)

        after, edited = _Side("corpus_fixed", edits), copy("fixed")
        for case in edits:
            with after.attempt(case):
                apply_edits(edited, findings_of(case, findings))
        with after.served(edited, out) as (fixed, fixed_service):
            fixed_outputs = after.record(fixed, fixed_service, out)
            # A prediction is for the requests that it was made from, so those that are timed are recorded too.
            with recording(service, out / "corpus_timed.jsonl.gz"):
                latency_ns = _median_latencies(after.working, (before, triton), (after, fixed))
            faults = sum(server.log_text().count(FAULT) for server in (triton, fixed))
    return {
        "errors": before.errors,
        "fixed_errors": after.errors,
        "faults": faults,
        "edits": edits,
        "oracle": oracle,
        "outputs": outputs,
        "fixed_outputs": fixed_outputs,
        "latency_ns": latency_ns,
    }
