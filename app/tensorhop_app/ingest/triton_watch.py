"""Polls one Triton's HTTP API for its models' configs and statistics."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import msgspec

from tensorhop.wire import describe_config
from tensorhop_app.model.wire import Config, ModelStatistics, Snapshot

POLL_S = 1.0
_TIMEOUT_S = 3.0
# A reload can change a config and leave no sign in the statistics.
_CONFIGS_REFRESHED_EACH_POLL = 10


def normal_url(url: str) -> str:
    return (url if "://" in url else f"http://{url}").rstrip("/")


class TritonWatcher:
    """tritonclient's connections belong to the thread that made them, so each Triton has a thread."""

    def __init__(self, url: str, deliver: Callable[[Snapshot], None]) -> None:
        self._url = url
        self._deliver = deliver
        self._stopping = threading.Event()
        self._client: Any = None
        self._configs: dict[str, Config] = {}  # least recently read first

    def start(self) -> None:
        threading.Thread(target=self._run, name="tensorhop-triton", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                snapshot = self._poll()
            # tritonclient lets through whatever its HTTP stack raises.
            except Exception as error:
                snapshot = Snapshot(self._url, "down", (str(error) or type(error).__name__)[:200])
                self._configs.clear()
            finally:
                # Triton's shutdown waits for open connections.
                with contextlib.suppress(Exception):
                    self._client.close()
            if not self._stopping.is_set():
                self._deliver(snapshot)
            self._stopping.wait(POLL_S)

    def _poll(self) -> Snapshot:
        from tritonclient.http import InferenceServerClient
        from tritonclient.utils import InferenceServerException

        parts = urlsplit(self._url)
        options = {"connection_timeout": _TIMEOUT_S, "network_timeout": _TIMEOUT_S, "ssl": parts.scheme == "https"}
        client = self._client = InferenceServerClient(parts.netloc + parts.path, **options)
        ready = client.is_server_ready()
        try:
            versions = client.get_inference_statistics()["model_stats"]
        except InferenceServerException as error:
            # It answers, but may keep them to itself, as under PyTriton.
            return Snapshot(self._url, "up" if ready else "starting", f"Its statistics cannot be read: {error}"[:200])
        names = {version["name"] for version in versions}
        stale = list(self._configs)[:_CONFIGS_REFRESHED_EACH_POLL]
        self._configs = {name: config for name, config in self._configs.items() if name in names and name not in stale}
        for name in sorted(names - set(self._configs)):
            with contextlib.suppress(InferenceServerException):  # unloaded just now
                self._configs[name] = msgspec.convert(describe_config(client.get_model_config(name)), Config)
        models = {name: ModelStatistics(config) for name, config in self._configs.items()}
        for version in versions:
            if version["name"] in models:
                _add_version(models[version["name"]], version)
        return Snapshot(self._url, "up" if ready else "starting", None, models)


def _add_version(model: ModelStatistics, version: dict[str, Any]) -> None:
    statistics = version["inference_stats"]
    model.requests += statistics["success"]["count"] + statistics["fail"]["count"]
    model.errors += statistics["fail"]["count"]
    model.queue_ns += statistics["queue"]["ns"]
    for batch in version.get("batch_stats", ()):
        size = batch["batch_size"]
        model.batch_sizes[size] = model.batch_sizes.get(size, 0) + batch["compute_infer"]["count"]
