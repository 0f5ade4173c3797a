"""The demo's live half: a real Triton on the example models, and traffic for it."""

import importlib.util
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from tensorhop.cli.public import (
    BundledServer,
    ProcessGroup,
    answers,
    free_port,
    has_gpu,
    instrumented_environment,
    server_flags,
    tell,
)
from tensorhop_app import resources
from tensorhop_app.cli.traffic import ask_questions, search, send_frames

_LOG_LINES_SHOWN = 5


class LiveExamples:
    """Whatever goes wrong here is said in the terminal, and the service goes on with the recording."""

    def __init__(self, server: BundledServer) -> None:
        self._server = server
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self._stopping = threading.Event()
        self._supervisor: threading.Thread | None = None

    def start(self, service_url: str) -> None:
        self._supervisor = threading.Thread(target=self._supervise, args=(service_url,), name="demo-triton")
        self._supervisor.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._supervisor:
            self._supervisor.join()

    def _supervise(self, service_url: str) -> None:
        tell("Starting Triton with the example models.")
        with tempfile.TemporaryDirectory(prefix="tensorhop-demo-") as scratch:
            log = Path(scratch, "triton.log")
            # With its own TMPDIR, what a killed server leaves behind goes when the folder does.
            environment = {**instrumented_environment(service_url), "TMPDIR": scratch}
            command, environment = self._server.prepare(Path(scratch), environment)
            command += [f"--model-repository={resources.models_dir()}", f"--http-port={self._port}"]
            command += ["--allow-grpc=0", "--allow-metrics=0", *server_flags.loopback_defaults(command)]
            try:
                with log.open("wb") as output:
                    triton = ProcessGroup(command, environment, output, end_with_thread=True)
            except OSError as error:
                tell(f"Triton cannot be run ({error.strerror}), so only the recording is served.")
                return
            try:
                self._drive(triton)
            finally:
                # The example models have nothing to save, and an orderly unload of them all takes seconds.
                triton.stop(grace_s=0)
            if not self._stopping.is_set():
                tell(f"Triton has exited, and the recording is still served. Its log says:\n{_complaints(log)}")

    def _drive(self, triton: ProcessGroup) -> None:
        """Returns when Triton has exited or the demo is ending."""
        sending = False
        while triton.running() and not self._stopping.wait(0.2):
            if not sending and answers(f"{self.url}/v2/health/ready"):
                tell(f"Triton is ready at {self.url}, and receives synthetic frames and questions.{_where_to_look()}")
                sending = True
                # Threads of their own, so that Ctrl-C does not wait for a request in flight.
                for client in (send_frames, ask_questions, search):
                    threading.Thread(target=self._send, args=(client,), name="demo-traffic", daemon=True).start()

    def _send(self, client: Callable[[int, threading.Event], None]) -> None:
        try:
            client(self._port, self._stopping)
        except Exception as error:  # tritonclient lets the errors of gevent and its HTTP parser through.
            if not self._stopping.is_set():
                tell(f"The traffic has stopped, because a request failed: {error}")


def _where_to_look() -> str:
    if not has_gpu():
        return " Without a GPU they make no round trips: choose the recording on the page to see some."
    if importlib.util.find_spec("cupy") is None:
        return " They run on the CPU; to use this GPU, run `pip install 'cupy-cuda12x<14'` (cuda13x for CUDA 13)."
    return ""


def _complaints(log: Path) -> str:
    lines = log.read_text(errors="replace").splitlines()
    errors = [line for line in lines if line.startswith("E") or "error" in line.lower()]
    return "\n".join(errors[:_LOG_LINES_SHOWN] or lines[-_LOG_LINES_SHOWN:])
