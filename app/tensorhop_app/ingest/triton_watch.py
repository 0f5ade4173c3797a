"""Polls one Triton's HTTP API for its models' configs, and for their statistics unless a tap counts its requests."""

import contextlib
import hashlib
import json
import os
import threading
import time
from collections.abc import Callable, Collection
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

import msgspec

from tensorhop.common.urls import bare_url, without_url_secrets
from tensorhop.common.wire import MAX_ERROR_LENGTH, describe_config
from tensorhop.masking.masker import Masker
from tensorhop_app.ingest.local_triton import local_settings
from tensorhop_app.model.wire import Config, MixinSettings, ModelStatistics, Snapshot, VersionStatistics

POLL_S = 1.0
_TIMEOUT_S = 3.0
# Listing the repository can mean a call to cloud storage.
_INSPECT_S = 30.0
_CLOCK_SLACK_S = 2.0
# A reload can change a config and leave no sign in the statistics.
_CONFIGS_REFRESHED_EACH_POLL = 10


def normal_url(url: str) -> str:
    """It is shown and stored, and tritonclient sends no user name, password or query."""
    return bare_url(url if "://" in url else f"http://{url}").rstrip("/")


class _Read(NamedTuple):
    config: Config
    digest: str
    instances: int


class TritonWatcher:
    """tritonclient's connections belong to the thread that made them, so each Triton has a thread."""

    def __init__(self, url: str, deliver: Callable[[Snapshot], None]) -> None:
        self._url = url
        self._deliver = deliver
        self._stopping = threading.Event()
        # The loaded models, while a tap tells of them. Another thread sets it.
        self.tapped: Collection[str] | None = None
        self._versions: dict[str, list[str]] = {}
        self._client: Any = None
        self._inspected_at = 0.0
        self._failed: dict[str, str] = {}
        self._masker = Masker(os.getpid())  # This process stands in for the stubs, which ended when they failed.
        self._settings: tuple[MixinSettings | None, bool] = (None, False)
        self._configs: dict[str, _Read] = {}  # least recently read first
        self._unready_at: float | None = None  # the time of the last poll, if Triton could not have served then

    def start(self) -> None:
        threading.Thread(target=self._run, name="tensorhop-triton", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _run(self) -> None:
        while not self._stopping.is_set():
            began = time.time()
            try:
                snapshot = self._poll()
            # tritonclient lets through whatever its HTTP stack raises.
            except Exception as error:
                snapshot = Snapshot(self._url, "down", (str(error) or type(error).__name__)[:200])
            finally:
                # Triton's shutdown waits for open connections.
                with contextlib.suppress(Exception):
                    self._client.close()
            self._unready_at = began if snapshot.error and snapshot.state != "up" else None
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
        # Gathering the statistics of thousands of models holds up Triton's requests.
        tapped = self.tapped
        try:
            versions = client.get_inference_statistics()["model_stats"] if tapped is None else []
        except InferenceServerException as error:
            # It answers, but may keep them to itself, as under PyTriton.
            return Snapshot(self._url, "up" if ready else "starting", f"Its statistics cannot be read: {error}"[:200])
        if tapped is None:
            self._versions = {}
            for version in versions:
                self._versions.setdefault(version["name"], []).append(str(version.get("version", "")))
        names = set(self._versions if tapped is None else tapped)
        self._versions = {name: own for name, own in self._versions.items() if name in names}
        # A Triton that has been away may have come back with other configs.
        stale = list(self._configs)[: None if self._unready_at else _CONFIGS_REFRESHED_EACH_POLL]
        self._configs = {name: read for name, read in self._configs.items() if name in names}
        for name in [name for name in stale if name in names] + sorted(names - set(self._configs)):
            # Unloaded just now. If it is back in the next poll, its counters must not be taken for new.
            with contextlib.suppress(InferenceServerException):
                read = _read(client.get_model_config(name))
                if tapped is not None:
                    self._versions[name] = client.get_model_metadata(name)["versions"]
                self._configs.pop(name, None)
                self._configs[name] = read
        models = {name: ModelStatistics(read.config, config_digest=read.digest) for name, read in self._configs.items()}
        versions = [version for version in versions if version["name"] in models]
        for version in versions:
            _add_version(models[version["name"]], version)
        for name, model in models.items() if tapped is not None else ():
            model.versions = {version: VersionStatistics() for version in self._versions.get(name, ())}
        just_started = self._unready_at is not None and all(map(self._served_since_last_poll, versions))
        if self._unready_at is not None or time.time() - self._inspected_at > (_INSPECT_S if ready else 5 * POLL_S):
            self._inspected_at, self._settings = time.time(), local_settings(self._url)
            with contextlib.suppress(InferenceServerException):
                self._failed = _failed_in(client.get_model_repository_index(), self._masker)
        failed = {name: reason for name, reason in self._failed.items() if name not in models}
        # One model that failed keeps Triton from ever being ready, though it serves the others.
        state: Literal["up", "starting"] = "up" if ready or (failed and models) else "starting"
        return Snapshot(self._url, state, None, models, just_started, failed, *self._settings, counted=tapped is None)

    def _served_since_last_poll(self, version: dict[str, Any]) -> bool:
        """Whether all that it has counted can be so recent. If not, it was only the way to Triton that was down."""
        since = (self._unready_at or 0) - _CLOCK_SLACK_S
        busy_s = sum(batch["compute_infer"].get("ns", 0) for batch in version.get("batch_stats", ())) / 1e9
        last_s = version.get("last_inference", 0) / 1000
        return not 0 < last_s < since and busy_s <= (time.time() - since) * self._configs[version["name"]].instances


def _failed_in(index: list[dict[str, str]], masker: Masker) -> dict[str, str]:
    unavailable = [
        model for model in index if model.get("state") == "UNAVAILABLE" and model.get("reason") != "unloaded"
    ]
    return {model["name"][:256]: _reason(model.get("reason", ""), masker) for model in unavailable[:100]}


def _reason(text: str, masker: Masker) -> str:
    """A model's exception, which Triton lists with its frames, may quote anything. Other reasons tell of its files."""
    return masker.mask(text, ()) if "\nAt:\n" in text else without_url_secrets(text)[:MAX_ERROR_LENGTH]


def _read(config: dict[str, Any]) -> _Read:
    digest = "t" + hashlib.blake2b(json.dumps(config, sort_keys=True).encode(), digest_size=6).hexdigest()
    groups = config.get("instance_group", ())
    instances = sum(group.get("count", 1) * max(1, len(group.get("gpus", ()))) for group in groups)
    return _Read(msgspec.convert(describe_config(config), Config), digest, max(1, instances))


def _add_version(model: ModelStatistics, version: dict[str, Any]) -> None:
    statistics = version["inference_stats"]
    failed = statistics["fail"]["count"]
    sizes = {batch["batch_size"]: batch["compute_infer"]["count"] for batch in version.get("batch_stats", ())}
    own = VersionStatistics(statistics["success"]["count"] + failed, failed, statistics["queue"]["ns"], sizes)
    model.versions[str(version.get("version", ""))] = own
    model.requests += own.requests
    model.errors += own.errors
    model.queue_ns += own.queue_ns
    for size, executions in sizes.items():
        model.batch_sizes[size] = model.batch_sizes.get(size, 0) + executions
