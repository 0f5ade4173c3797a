"""The models whose latest load failed, with Triton's reasons, from the lines of its log that the tap copies."""

from __future__ import annotations

import contextlib
import os
import re
from typing import Callable, Collection

from tensorhop.common import server_flags
from tensorhop.common.server import Server
from tensorhop.common.triton_poller import load_reason
from tensorhop.common.wire import MAX_NAME_LENGTH
from tensorhop.tap.shared import LOAD_LINE_BYTES, Shared

_MAX_MODELS = 100
_MESSAGE = re.compile(r"model_\w+\.cc:\d+\]? (.*)", re.DOTALL)
_LOADED = re.compile(r"successfully loaded '(?:[^']*::)?([^']+)'")
_FAILED = re.compile(r"(?:failed to load|Poll failed for model directory) '([^']+)'(?: version \d+)?: (.*)", re.DOTALL)
_ENSEMBLE = re.compile(r"ensembles?:? '?(?!(?:tensor|input|output|step)s? )([^\s',:]+)")


class FailedLoads:
    def __init__(self, shared: Shared, server: Server, mask: Callable[[str], str]) -> None:
        self.reasons: dict[str, str] = {}
        self._shared, self._server, self._mask = shared, server, mask
        self._read = 0
        self._logs_loads = not {"0", "false", "off"} & {
            *map(str.lower, server_flags.values(server.command, "--log-info"))
        }

    def read(self, loaded: Collection[str]) -> None:
        reasons = dict(self.reasons)
        lines, self._read = self._shared.load_lines_since(self._read)
        for line in lines:
            self._note(line, reasons)
        # A failure is over once its model has been removed. Without the log's good news, so it is once one serves.
        over = set() if self._logs_loads else set(loaded)
        if reasons and all(map(os.path.isdir, self._server.repositories() or [""])):
            over |= reasons.keys() - self._server.model_folders()
        self.reasons = {model: reason for model, reason in reasons.items() if model not in over}

    def _note(self, line: bytes, reasons: dict[str, str]) -> None:
        found = _MESSAGE.search(line.decode(errors="replace"))
        message = found[1] if found else ""
        if message.startswith('"'):  # as JSON, but perhaps cut short
            message = re.sub(r'\\(.)|^"|"$', lambda escape: {"n": "\n", None: ""}.get(escape[1], escape[1]), message)
        if loaded := _LOADED.match(message):
            reasons.pop(loaded[1], None)
        elif failed := _FAILED.match(message) or _ENSEMBLE.search(message):
            reason = failed[2] if failed.re is _FAILED else message
            if len(reasons) < _MAX_MODELS:
                is_cut = len(line) >= LOAD_LINE_BYTES
                reasons[failed[1][:MAX_NAME_LENGTH]] = self._mask(reason) if is_cut else load_reason(reason, self._mask)

    def tell_terminal(self) -> None:
        """Triton's own last word is only that it "failed to load all models"."""
        for model, reason in self.reasons.items():
            with contextlib.suppress(OSError):
                os.write(2, f"tensorhop: Triton stopped because {model} failed to load: {reason.strip()}\n".encode())
