"""The real `tensorhop serve`, in a process of its own on loopback."""

import sys
import tempfile
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tensorhop.cli.loopback import answers, free_port
from tensorhop.cli.process_group import ProcessGroup
from tests.support.machine import clean_environment
from tests.support.wait import until


class Service:
    """
    Without `data_dir` it keeps traces in memory. `stop` and `start` restart it on the same port. `patient=True` is for
    tests that need failed calls or ensemble steps joined without the tap; patient.py says why.
    """

    def __init__(self, args=(), env=None, data_dir=None, port=None, patient=False):
        self._program = [str(Path(__file__).with_name("patient.py"))] if patient else ["-m", "tensorhop.cli"]
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._args = [str(arg) for arg in args] + (["--data-dir", str(data_dir)] if data_dir else [])
        self._env = clean_environment(env)
        token = self._env.get("TENSORHOP_TOKEN")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)
        self._log = tempfile.NamedTemporaryFile(prefix="tensorhop-test-", suffix=".log", mode="ab")  # noqa: SIM115
        self._group = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.http.close()
        self.stop()

    @property
    def pid(self):
        return self._group.process.pid

    def start(self):
        command = [sys.executable, *self._program, "serve", "--port", str(self.port), *self._args]
        self._group = ProcessGroup(command, self._env, self._log)
        try:
            until(lambda: self._group.process.poll() is not None or answers(f"{self.url}/healthz"), timeout=60)
            assert self._group.process.poll() is None, f"The service exited:\n{self.log_text()}"
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self):
        self._group.stop(grace_s=20)

    def kill(self):
        self._group.stop(grace_s=0)

    def get(self, path, **params):
        response = self.http.get(path, params={k: v for k, v in params.items() if v is not None} or None)
        assert response.is_success, f"GET {response.url} gave {response.status_code}: {response.text}"
        return response.json()

    def metrics(self):
        """The text of /metrics."""
        return self.http.get("/metrics").raise_for_status().text

    def metric(self, name, **labels):
        """The sum of the samples called `name` that carry these labels."""
        samples = (sample for family in text_string_to_metric_families(self.metrics()) for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    def log_text(self):
        return Path(self._log.name).read_text(errors="replace")
