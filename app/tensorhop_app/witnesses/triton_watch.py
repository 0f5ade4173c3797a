"""Polls a Triton that `--triton` names. Unlike its own collector, this also sees it down, or without any mixin."""

import os
import threading
import time
from collections.abc import Callable, Collection

import msgspec

from tensorhop.common.triton_poller import TritonPoller
from tensorhop.common.urls import bare_url
from tensorhop.masking.masker import Masker
from tensorhop_app.structs.wire import MixinSettings, Snapshot
from tensorhop_app.witnesses.local_triton import local_settings

POLL_S = 1.0
_SETTINGS_EVERY_S = 30.0


def normal_url(url: str) -> str:
    """It is shown and stored, and the poller sends no user name, password or query."""
    return bare_url(url if "://" in url else f"http://{url}").rstrip("/")


class TritonWatcher:
    def __init__(self, url: str, deliver: Callable[[Snapshot], None]) -> None:
        self._url = url
        self._deliver = deliver
        self._stopping = threading.Event()
        # The loaded models, while a tap tells of them. Another thread sets it.
        self.tapped: Collection[str] | None = None
        masker = Masker(os.getpid())  # This process stands in for the stubs, which ended when they failed.
        self._poller = TritonPoller(url, lambda text: masker.mask(text, ()))
        self._settings: tuple[MixinSettings | None, bool] = (None, False)
        self._settings_due_s = 0.0

    def start(self) -> None:
        threading.Thread(target=self._run, name="tensorhop-triton", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                snapshot = self._poll()
            except Exception as error:  # Whatever answers there, the next poll must still take place.
                snapshot = Snapshot(self._url, "down", (str(error) or type(error).__name__)[:200])
            if not self._stopping.is_set():
                self._deliver(snapshot)
            self._stopping.wait(max(POLL_S, self._poller.pause_s))

    def _poll(self) -> Snapshot:
        snapshot = msgspec.convert(self._poller.poll(self.tapped), Snapshot)
        if snapshot.error:
            self._settings_due_s = 0.0
            return snapshot
        if time.monotonic() >= self._settings_due_s:
            self._settings, self._settings_due_s = local_settings(self._url), time.monotonic() + _SETTINGS_EVERY_S
        snapshot.settings, snapshot.instruments_all = self._settings
        return snapshot
