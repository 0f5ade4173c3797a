"""A real tritonserver on loopback. It instruments nothing unless `env` or a model asks for that."""

import functools
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from tensorhop.cli.bundled_server import find_bundled_server, stub_environment
from tensorhop.cli.errors import CommandError
from tensorhop.cli.loopback import answers, free_port
from tensorhop.cli.process_group import ProcessGroup
from tensorhop.tap.locate import preloaded
from tests.support.machine import clean_environment, missing
from tests.support.wait import until

FAULT = "tensorhop: internal fault"


class InstalledServer:
    """A folder with bin/, backends/ and caches/, such as /opt/tritonserver in NVIDIA's image."""

    def __init__(self, root):
        self.root = Path(root).absolute()

    def prepare(self, scratch, environment):
        command = [str(self.root / "bin/tritonserver"), f"--backend-directory={self.root / 'backends'}"]
        command += [f"--cache-directory={self.root / 'caches'}"]
        # From 26.04, clients may use shared memory only with this flag, which earlier releases refuse.
        command += ["--allow-client-shm=true"] * (b"allow-client-shm" in _program(command[0]))
        if "SIMULATED_GPU" in environment and b"libcudart.so.12" not in _program(command[0]):
            missing("The simulated GPU needs a Triton that was built for CUDA 12.")
        return command, stub_environment(environment)


@functools.cache
def _program(path):
    return Path(path).read_bytes()


def require_triton():
    if "TRITON_HOME" in os.environ:
        return InstalledServer(os.environ["TRITON_HOME"])
    try:
        return find_bundled_server()
    except CommandError as error:
        missing(str(error))


def core_library(command, environment):
    """The libtritonserver that a prepared server runs on."""
    linked = subprocess.check_output(["ldd", command[0]], env=environment, text=True)
    return Path(re.search(r"=> (\S+/libtritonserver\S+)", linked)[1])


def infer(port, model, inputs, request_id="", timeout_s=120, **options):
    import tritonclient.http as http
    from tritonclient.utils import np_to_triton_dtype

    tensors = [
        http.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
        for name, array in inputs.items()
    ]
    # A client for each call: one cannot be shared between threads, and an open one delays Triton's shutdown.
    with http.InferenceServerClient(f"127.0.0.1:{port}", network_timeout=timeout_s) as client:
        result = client.infer(model, tensors, request_id=request_id, **options)
        return {output["name"]: result.as_numpy(output["name"]) for output in result.get_response().get("outputs", [])}


class Triton:
    """
    `grpc=True` opens `.grpc_port`. `graceful=True` lets models finalize on exit, which takes seconds longer than the
    default kill. `allow_faults=True` is for tests that provoke an internal fault; with env={"TENSORHOP_STRICT": None}
    the mixin then swallows it as in production. `ready=False` waits only for a live server, not for every model.
    `tap=True`, or the path of another build, loads the tap as `tensorhop run` does, but instruments no model.
    """

    def __init__(
        self,
        repository,
        env=None,
        args=(),
        log=None,
        *,
        grpc=False,
        graceful=False,
        allow_faults=False,
        ready=True,
        port=None,
        tap=False,
    ):
        self.repository = Path(repository)
        self.port = port or free_port()
        self.grpc_port = free_port() if grpc else None
        self.url = f"http://127.0.0.1:{self.port}"
        # A closed port, so that a test which names no service never reports to a developer's own.
        self._env = {"TENSORHOP_STRICT": "1", "TENSORHOP_URL": f"http://127.0.0.1:{free_port()}", **(env or {})}
        self._args = [str(arg) for arg in args]
        self._log = log and Path(log)
        self._graceful = graceful
        self._tap = tap
        self._allow_faults = allow_faults
        self._health = f"{self.url}/v2/health/{'ready' if ready else 'live'}"
        self._scratch = self._group = None
        self._past_log = ""

    def __enter__(self):
        return self.start()

    def __exit__(self, exception_type, *_):
        self.stop()
        text = self.log_text()
        if exception_type is None and not self._allow_faults and FAULT in text:
            raise AssertionError(f"The mixin logged a fault of its own:\n{text[text.index(FAULT) :][:4000]}")

    @property
    def pid(self):
        return self._group.process.pid

    def start(self):
        server = require_triton()
        self._scratch = Path(tempfile.mkdtemp(prefix="tensorhop-test-"))
        command, environment = server.prepare(self._scratch, clean_environment(self._env))
        if self._tap:
            environment = preloaded(environment, None if self._tap is True else str(self._tap))
        grpc = ["--grpc-address=127.0.0.1", f"--grpc-port={self.grpc_port}"] if self.grpc_port else ["--allow-grpc=0"]
        command += [f"--model-repository={self.repository}", "--http-address=127.0.0.1", f"--http-port={self.port}"]
        command += [*grpc, "--allow-metrics=0", *self._args]
        # Completing a config starts one more stub for each model, and starting stubs is most of what these tests cost.
        if not any(b"auto_complete_config" in path.read_bytes() for path in self.repository.glob("*/*/*.py")):
            command.append("--disable-auto-complete-config")
        with self._log_path().open("wb") as output:
            self._group = ProcessGroup(command, {"PYTHONUNBUFFERED": "1", **environment}, output)
        try:
            until(lambda: self._group.process.poll() is not None or self._is_up(), timeout=180)
            assert self._group.process.poll() is None, "Triton exited"
        except BaseException as error:
            self.stop(graceful=False)
            if isinstance(error, AssertionError):
                raise AssertionError(f"Triton did not start:\n{self.log_text()[-6000:]}") from error
            raise
        return self

    def stop(self, graceful=None):
        if self._scratch is None:
            return
        self._group.stop(grace_s=60 if (self._graceful if graceful is None else graceful) else 0)
        self._past_log = self.log_text()
        shutil.rmtree(self._scratch)
        self._scratch = None

    def infer(self, model, inputs, request_id="", **options):
        """`options` are tritonclient's: model_version, parameters, sequence_id, headers and so on."""
        return infer(self.port, model, inputs, request_id, **options)

    def version(self) -> tuple[int, int]:
        import httpx

        major, minor, *_ = httpx.get(f"{self.url}/v2", trust_env=False, timeout=60).json()["version"].split(".")
        return int(major), int(minor)

    def log_text(self):
        return self._past_log + (self._log_path().read_text(errors="replace") if self._scratch else "")

    def _is_up(self):
        if "--allow-http=false" in self._args:
            return "Started GRPCInferenceService" in self.log_text()
        return answers(self._health)

    def _log_path(self):
        return self._log or self._scratch / "triton.log"
