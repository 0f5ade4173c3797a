"""What a server's tap last said of itself."""

import math
from dataclasses import dataclass, field

from tensorhop_app.structs.cursor import Cursor
from tensorhop_app.structs.tap import ConfigLines, OpenRequest, Tap, TapBatch
from tensorhop_app.witnesses.processes import SILENT_AFTER_NS

_RECENT_NS = 5 * 10**9


@dataclass
class TapState:
    tap: Tap
    cursor: Cursor
    first_heard_ns: int = 0
    heard_ns: int = 0
    ended: bool = False
    loaded: set[str] = field(default_factory=set)
    open: tuple[OpenRequest, ...] = ()
    open_count: int = 0
    config_lines: dict[str, ConfigLines | None] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)  # why each of these models did not load
    recent_busy: dict[str, tuple[float, float]] = field(default_factory=dict)  # by model: instances, and busy ones
    sample_rates: dict[str, float] = field(default_factory=dict)  # of each model's latest sampled request
    served_ns: dict[str, int] = field(default_factory=dict)  # when each loaded model was last heard to end a request

    def advance(self, batch: TapBatch) -> None:
        self.tap, self.ended, self.open, self.open_count = batch.tap, batch.last, batch.open, batch.open_count
        self.failed = batch.failed
        self.loaded = set(batch.configs) if batch.lists_all else self.loaded | set(batch.configs)
        for tree in batch.trees:
            if tree.weight:
                self.sample_rates.update({served.model: min(1.0, 1 / tree.weight) for served in tree.requests})
        for model, increase in batch.increases.models.items():
            if increase.compute and model in self.loaded:
                self.served_ns[model] = self.heard_ns
        recent = {model: busy for model, busy in self.recent_busy.items() if model in self.loaded}
        for model, one in batch.occupancy.items():
            if one.loaded_ns and one.instances and model in self.loaded:
                now = one.instances * one.busy_ns / one.loaded_ns
                kept = math.exp(-one.loaded_ns / one.instances / _RECENT_NS)
                recent[model] = one.instances, now + kept * (recent.get(model, (0, now))[1] - now)
        self.recent_busy = recent
        if batch.lists_all:
            self.config_lines = batch.config_lines
            self.served_ns = {model: at_ns for model, at_ns in self.served_ns.items() if model in self.loaded}
            self.sample_rates = {model: rate for model, rate in self.sample_rates.items() if model in self.loaded}

    def gives_way_to(self, other: "TapState", batch: TapBatch, now_ns: int) -> bool:
        """Whether `other`, which sent `batch`, speaks for the server. Under mpirun, idle ranks have its name too."""
        if self.tap.server != other.tap.server or self.tap.pid == other.tap.pid:
            return True
        if self.state(now_ns) in ("ended", "silent") or batch.increases.models:
            return True
        has_replaced_it = self.heard_ns <= other.first_heard_ns and bool(batch.configs or batch.failed)
        return has_replaced_it or (not self.served_ns and len(batch.configs) > len(self.loaded))

    def state(self, now_ns: int) -> str:
        if self.ended:
            return "ended"
        return "silent" if now_ns - self.heard_ns > SILENT_AFTER_NS else self.tap.state.state
