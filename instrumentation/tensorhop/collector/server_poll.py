"""Without the tap, reads the configs and statistics of the collector's own server, on a thread of its own."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from typing import Any

from tensorhop.collector.cadence import Cadence
from tensorhop.common import faults, pbtxt, server_flags
from tensorhop.common.processes import listeners_on
from tensorhop.common.server import Server
from tensorhop.common.setting_values import describe_environment
from tensorhop.common.triton_poller import Snapshot, TritonPoller
from tensorhop.masking.masker import Masker

_TICK_S, _IDLE_S = 0.1, 1.0
# A collector that begins this soon after its server has missed none of its traffic.
_START_UP_S = 5.0


class ServerPoll:
    def __init__(self, server: Server) -> None:
        self.latest: Snapshot | None = None
        self._is_wanted = self._has_news = False
        self._server = server
        self._url = server_flags.http_url(server.command)
        self._saw_start = server.never_reloads or time.time() - server.started_at() < _START_UP_S
        masker = Masker(server.pid)  # The collector's other one belongs to its main thread.
        self._poller = TritonPoller(self._url or "", lambda text: masker.mask(text, ()), server.never_reloads)
        self._ensembles_on_disk: dict[str, Any] | None = None
        self._is_own = False
        self._environment = describe_environment(os.environ)
        threading.Thread(target=self._poll_forever, daemon=True).start()

    @property
    def has_counted(self) -> bool:
        return self.latest is not None and "error" not in self.latest

    def ask(self, has_news: bool) -> None:
        """Nothing is read unless it is asked for. With news of requests, it is read sooner."""
        self._has_news |= has_news
        self._is_wanted = True

    def _poll_forever(self) -> None:
        cadence, polled_at = Cadence(), 0.0
        while True:
            now = time.monotonic()
            is_urgent = self._has_news or self.latest is None
            if self._is_wanted and (now - polled_at >= _IDLE_S or (is_urgent and cadence.is_due(now, self._has_news))):
                self._is_wanted, self._has_news, polled_at = False, False, now
                with faults.contained():
                    self._publish(time.time_ns(), self._poll())
                time.sleep(self._poller.pause_s)
            time.sleep(_TICK_S)

    def _poll(self) -> Snapshot | None:
        """None while the server is loading its models, since it listens only once it has."""
        command, pid = self._server.command, self._server.pid
        if self._url is None:
            is_off = "http" not in server_flags.listeners(command)
            return {"error": "Its HTTP endpoint is off" if is_off else "Its command line names no HTTP endpoint"}
        if not self._is_own:
            try:
                own, others = listeners_on(pid, int(server_flags.port(command, "http")))
            except OSError as error:
                return {"error": f"Its sockets cannot be looked up: {error.strerror}"}
            if not own:
                self._saw_start = True
                return None
            if others:  # as --reuse-http-port allows
                return {"error": "Another process shares its HTTP port"}
        snapshot = self._poller.poll()
        self._is_own = snapshot["state"] != "down"
        return snapshot

    def _publish(self, read_ns: int, found: Snapshot | None) -> None:
        if found is None:
            return
        snapshot = {"url": self._url or "", "state": "up", "read_ns": read_ns, **found, **self._environment}
        snapshot.update(server=self._server.name, never_reloads=self._server.never_reloads)
        # Whether a service has been told of the start is not for the poller to know.
        snapshot["just_started"] = self._saw_start
        if "error" in snapshot:
            snapshot.update(counted=False, models=self._ensembles())
        self.latest = snapshot

    def _ensembles(self) -> dict[str, Any]:
        """A stub tells of its own config, but an ensemble has none. So its file is read, if that is what was loaded."""
        if self._ensembles_on_disk is None:
            self._ensembles_on_disk = {}
            for name in self._server.model_folders() if self._server.never_reloads else ():
                with contextlib.suppress(OSError):
                    if steps := pbtxt.ensemble_steps(self._server.loaded_config(name)):
                        described = [{"model": s.model, "inputs": s.inputs, "outputs": s.outputs} for s in steps]
                        self._ensembles_on_disk[name] = {"config": {"backend": "ensemble", "steps": described}}
        return self._ensembles_on_disk
