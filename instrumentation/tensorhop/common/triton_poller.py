"""Reads a Triton's configs and statistics from its HTTP API, as a snapshot. docs/formats.md describes the format."""

from __future__ import annotations

import hashlib
import json
import re
import time
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any, Callable, Collection, Dict, NamedTuple
from urllib.parse import quote, urlsplit

from tensorhop.common.model_configs import REREAD_EACH_POLL, ModelConfigs, parsed, statistics_by_name
from tensorhop.common.urls import without_url_secrets
from tensorhop.common.wire import MAX_ERROR_LENGTH, MAX_NAME_LENGTH, describe_config

Snapshot = Dict[str, Any]

_TIMEOUT_S = 3.0
# Gathering statistics holds up Triton's requests, so a server with 2,000 models is asked every 10 s.
_PAUSE_FOR_EACH_VERSION_S, _LONGEST_PAUSE_S = 0.005, 10.0
# Listing the repository can mean a call to cloud storage.
_LIST_EVERY_S, _LIST_WHILE_STARTING_S = 30.0, 5.0
_CLOCK_SLACK_S = 2.0
_FIRST_TO_COUNT_TWICE = [2, 48]  # each failure of an ensemble
# It is then never ready while a stub is dead, or while two namespaces have a model of one name.
_FIRST_TO_ASK_INSTANCES = [2, 68]


class _Refused(Exception):
    """Triton answered with an error."""


class _Model(NamedTuple):
    config: dict[str, Any]
    digest: str
    instances: int


class TritonPoller:
    def __init__(self, url: str, mask: Callable[[str], str], never_reloads: bool = False) -> None:
        self.pause_s = 0.0  # the least that should pass before the next poll
        self._url, self._mask, self._never_reloads = url, mask, never_reloads
        self._configs = ModelConfigs(self._config_of, _describe)
        self._versions: dict[str, list[str]] = {}
        self._failed: dict[str, str] = {}
        self._listed_at: float | None = None
        self._counts_failures_twice, self._asks_instances = True, False
        self._asks_versions = False
        self._unready_at: float | None = None  # the time of the last poll, if Triton could not have served then

    def poll(self, tapped: Collection[str] | None = None) -> Snapshot:
        """Where a tap counts the requests, `tapped` names the loaded models, and no statistics are asked for."""
        began, parts = time.time(), urlsplit(self._url)
        connect = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        self._connection, self._prefix = connect(parts.netloc, timeout=_TIMEOUT_S), f"{parts.path}/v2"
        try:
            found = self._read(tapped)
        # What answers may not be a Triton.
        except (OSError, HTTPException, LookupError, TypeError, ValueError, AttributeError) as error:
            found = {"state": "down", "error": (str(error) or type(error).__name__)[:200]}
        finally:
            self._connection.close()  # Triton's shutdown waits for open connections.
        self._unready_at = began if "error" in found and found["state"] != "up" else None
        return {"url": self._url, **found}

    def _read(self, tapped: Collection[str] | None) -> Snapshot:
        ready = self._ask("/health/ready") is not None
        try:
            versions = self._statistics() if tapped is None else []
        except _Refused as error:
            # It answers, but may keep them to itself, as under PyTriton.
            self.pause_s = _LIST_WHILE_STARTING_S * ready
            return {"state": "up" if ready else "starting", "error": f"Its statistics cannot be read: {error}"[:200]}
        self.pause_s = min(_LONGEST_PAUSE_S, _PAUSE_FOR_EACH_VERSION_S * len(versions))
        loaded = {version["name"] for version in versions} if tapped is None else set(tapped)
        self._refresh(loaded, ready, tapped is not None)
        known = self._configs.described
        if versions and not known:
            return {"state": "up" if ready else "starting", "error": "Its models' configs cannot be read"}
        # One without a config was unloaded just now. If it is back in the next poll, its counters are not new.
        versions = [version for version in versions if version["name"] in known]
        models = {name: self._model(name, tapped is not None) for name in sorted(known)}
        for version in versions:
            self._add_version(models[version["name"]], version)
        failed = {name: reason for name, reason in self._failed.items() if name not in models}
        return {
            # One model that failed keeps Triton from ever being ready, though it serves the others.
            "state": "up" if ready or (models and (failed or self._asks_instances)) else "starting",
            "models": models,
            "just_started": self._unready_at is not None and all(map(self._served_since_last_poll, versions)),
            "failed": failed,
            "counted": tapped is None,
        }

    def _statistics(self) -> Any:
        try:
            return parsed(self._request("/models/stats"))["model_stats"]
        except _Refused:
            index = self._ask("/repository/index", "POST") or b""
            versions = statistics_by_name(index, lambda name: self._ask(f"/models/{quote(name, safe='')}/stats") or b"")
            if versions is None:
                raise
            return versions

    def _refresh(self, loaded: set[str], ready: bool, tapped: bool) -> None:
        # A Triton that has been away may have come back as another release, with other configs.
        is_new = self._listed_at is None or self._unready_at is not None
        self._asks_versions = tapped
        self._versions = {name: own for name, own in self._versions.items() if name in loaded}
        self._configs.refresh(loaded, len(loaded) if is_new else 0 if self._never_reloads else REREAD_EACH_POLL)
        if is_new and (server := parsed(self._ask("") or b"")):
            release = [int(number) for number in re.findall(r"\d+", server["version"])]
            self._counts_failures_twice = release >= _FIRST_TO_COUNT_TWICE
            self._asks_instances = release >= _FIRST_TO_ASK_INSTANCES
        since_s = time.monotonic() - (self._listed_at or 0)
        if is_new or (since_s > (_LIST_EVERY_S if ready else _LIST_WHILE_STARTING_S) and not self._never_reloads):
            self._listed_at = time.monotonic()
            self._failed = self._failed_in(parsed(self._ask("/repository/index", "POST") or b"") or [])

    def _request(self, path: str, method: str = "GET") -> bytes:
        self._connection.request(method, self._prefix + path)
        response = self._connection.getresponse()
        body = response.read()
        if response.status != 200:
            answer = parsed(body)
            raise _Refused(f"[{response.status}] {answer['error'] if isinstance(answer, dict) else response.reason}")
        return body

    def _ask(self, path: str, method: str = "GET") -> bytes | None:
        try:
            return self._request(path, method)
        except _Refused:
            return None

    def _config_of(self, name: str) -> bytes:
        path = f"/models/{quote(name, safe='')}"
        if self._asks_versions and (metadata := parsed(self._ask(path) or b"")):
            self._versions[name] = metadata["versions"]
        return self._ask(f"{path}/config") or b""

    def _model(self, name: str, tapped: bool) -> dict[str, Any]:
        config, digest, _ = self._configs.described[name]
        versions: dict[str, Any] = {version: {} for version in self._versions.get(name, ())} if tapped else {}
        return {"config": config, "config_digest": digest, "versions": versions}

    def _add_version(self, model: dict[str, Any], version: dict[str, Any]) -> None:
        statistics = version["inference_stats"]
        failed = statistics["fail"]["count"]
        if model["config"]["steps"] and self._counts_failures_twice:
            failed = (failed + 1) // 2
        model["versions"][str(version.get("version", ""))] = {
            "requests": statistics["success"]["count"] + failed,
            "errors": failed,
            "queue_ns": statistics["queue"]["ns"],
            "batch_sizes": {one["batch_size"]: one["compute_infer"]["count"] for one in version.get("batch_stats", ())},
        }
        self._versions[version["name"]] = list(model["versions"])

    def _served_since_last_poll(self, version: dict[str, Any]) -> bool:
        """Whether all that it has counted can be so recent. If not, it was only the way to Triton that was down."""
        since = (self._unready_at or 0) - _CLOCK_SLACK_S
        busy_s = sum(batch["compute_infer"].get("ns", 0) for batch in version.get("batch_stats", ())) / 1e9
        last_s, instances = version.get("last_inference", 0) / 1000, self._configs.described[version["name"]].instances
        return not 0 < last_s < since and busy_s <= (time.time() - since) * instances

    def _failed_in(self, index: list[dict[str, str]]) -> dict[str, str]:
        unavailable = [one for one in index if one.get("state") == "UNAVAILABLE" and one.get("reason") != "unloaded"]
        return {
            one["name"][:MAX_NAME_LENGTH]: load_reason(one.get("reason", ""), self._mask) for one in unavailable[:100]
        }


def load_reason(text: str, mask: Callable[[str], str]) -> str:
    """A model's exception, which Triton lists with its frames, may quote anything. Other reasons tell of files."""
    return mask(text) if "\nAt:\n" in text else without_url_secrets(text)[:MAX_ERROR_LENGTH]


def _describe(config: dict[str, Any]) -> _Model:
    digest = "t" + hashlib.blake2b(json.dumps(config, sort_keys=True).encode(), digest_size=6).hexdigest()
    groups = config.get("instance_group", ())
    instances = sum(group.get("count", 1) * max(1, len(group.get("gpus", ()))) for group in groups)
    return _Model(describe_config(config), digest, max(1, instances))
