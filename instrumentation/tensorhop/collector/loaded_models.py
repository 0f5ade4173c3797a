"""What is loaded, with its configs and batch sizes, as the tap's thread gets them from Triton."""

from __future__ import annotations

import socket
import struct
import time
from typing import Callable

from tensorhop.common.model_configs import ModelConfigs, parsed, statistics_by_name
from tensorhop.common.wire import describe_config

_LENGTH = struct.Struct("=I")


class LoadedModels:
    def __init__(self, connection: socket.socket, executions: dict[tuple[str, str, int], tuple[int, int]]) -> None:
        self.configs = ModelConfigs(self._ask, describe_config)
        self._connection = connection
        self._answers = connection.makefile("rb")
        self.executions = executions  # their count and time as last read, by model, version and batch size
        self.has_answered = False  # as the server does once it has started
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

    def poll(self, on_batches: Callable[[str, int, int, int], None]) -> None:
        began = time.monotonic()
        versions = (parsed(self._ask("/")) or {}).get("model_stats")
        if versions is None:
            versions = statistics_by_name(self._ask(""), lambda model: self._ask(f"/{model}"))
        self.statistics_s = time.monotonic() - began
        if versions is None:
            return
        self.has_answered = True
        self.configs.refresh({version["name"] for version in versions})
        before, self.executions = self.executions, {}
        for version in versions:
            for batch in version.get("batch_stats", ()):
                key, count = (version["name"], version["version"], batch["batch_size"]), batch["compute_infer"]["count"]
                spent_ns = sum(batch[f"compute_{phase}"]["ns"] for phase in ("input", "infer", "output"))
                self.executions[key], (known, known_ns) = (count, spent_ns), before.get(key, (0, 0))
                if count < known or spent_ns < known_ns:  # loaded again
                    known = known_ns = 0
                if count > known:
                    on_batches(key[0], key[2], count - known, spent_ns - known_ns)
