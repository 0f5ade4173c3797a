"""What is known of one Triton server, live or recorded, apart from its totals and traces."""

from dataclasses import dataclass, field
from typing import Literal

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.ingest.processes import ProcessState
from tensorhop_app.ingest.tap_state import TapState
from tensorhop_app.model.wire import Config, ProbeState, Snapshot


@dataclass(eq=False)
class SourceRecord:
    name: str
    kind: Literal["live", "recording"]
    gpu: str | None = None
    recorded_at: str | None = None
    # When it was first and last heard, on the service's clock.
    first_ns: int = 0
    last_ns: int = 0
    catalog: Catalog = field(default_factory=Catalog)
    processes: dict[str, ProcessState] = field(default_factory=dict)
    snapshot: Snapshot | None = None
    tap: TapState | None = None
    # Of the probe in tritonserver.
    server_probe: ProbeState | None = None
    server_lost_copies: int = 0

    @property
    def reports(self) -> bool:
        return bool(self.processes or self.tap)

    def tapped_models(self) -> set[str]:
        return self.tap.loaded & self.catalog.configs.keys() if self.tap and not self.tap.ended else set()

    def served_models(self) -> dict[str, Config]:
        """Those that Triton says it has loaded."""
        polled = {model: found.config for model, found in self.snapshot.models.items()} if self.snapshot else {}
        return polled | {model: self.catalog.configs[model] for model in self.tapped_models()}

    def loaded_models(self) -> set[str]:
        """Those that have reported, and have not said that they were unloaded."""
        return {state.process.model for state in self.processes.values() if not state.unloaded}
