"""What is loaded, with its configs and batch sizes, as the tap's thread gets them from Triton."""

from __future__ import annotations

import json
import socket
import struct
import time
from typing import Any, Callable

from tensorhop.common.wire import describe_config

_LENGTH = struct.Struct("=I")
# A reload can change a config and leave no sign in the statistics.
_CONFIGS_REFRESHED_EACH_POLL = 10


def _parsed(text: bytes) -> Any:
    try:
        return json.loads(text.decode(errors="replace"))
    except ValueError:
        return None


class LoadedModels:
    def __init__(self, connection: socket.socket, executions: dict[tuple[str, str, int], int]) -> None:
        self.configs: dict[str, dict[str, Any]] = {}  # least recently read first
        self.changed = True
        self._texts: dict[str, bytes] = {}  # of the configs
        self._connection = connection
        self._answers = connection.makefile("rb")
        self.executions = executions  # as last read, by model, version and batch size
        self.statistics_s = 0.0  # how long the server took over them

    def _ask(self, model: str) -> bytes:
        """Empty if the server has no answer, or has gone."""
        question = model.encode()
        try:
            self._connection.sendall(_LENGTH.pack(len(question)) + question)
            (length,) = _LENGTH.unpack(self._answers.read(_LENGTH.size))
            return self._answers.read(length)
        except (OSError, struct.error):
            return b""

    def poll(self, on_batches: Callable[[str, int, int], None]) -> None:
        began = time.monotonic()
        statistics = _parsed(self._ask(""))
        self.statistics_s = time.monotonic() - began
        if statistics is None:
            return
        versions = statistics.get("model_stats", [])
        names = {version["name"] for version in versions}
        for name in set(self.configs) - names:
            del self.configs[name], self._texts[name]
            self.changed = True
        for name in [*list(self.configs)[:_CONFIGS_REFRESHED_EACH_POLL], *sorted(names - set(self.configs))]:
            self.read_config(name)
        before, self.executions = self.executions, {}
        for version in versions:
            for batch in version.get("batch_stats", ()):
                key, count = (version["name"], version["version"], batch["batch_size"]), batch["compute_infer"]["count"]
                self.executions[key], known = count, before.get(key, 0)
                if count != known:
                    on_batches(key[0], key[2], count - known if count > known else count)

    def read_config(self, name: str) -> None:
        text = self._ask(name) if name else b""
        if text == self._texts.get(name):
            self.configs[name] = self.configs.pop(name)
        elif (config := _parsed(text)) is not None:
            described, known = describe_config(config), self.configs.pop(name, None)
            self.configs[name], self._texts[name] = described, text
            self.changed |= self.configs[name] != known
