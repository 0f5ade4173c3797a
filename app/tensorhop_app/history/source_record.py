"""What is known of one Triton server, live or recorded, apart from its totals and traces."""

from dataclasses import dataclass, field, replace
from typing import Literal

from tensorhop_app.analysis.catalog import Catalog, merged_catalog
from tensorhop_app.structs.machine import HealthReading, Usage
from tensorhop_app.structs.wire import Config, ProbeState, Snapshot
from tensorhop_app.witnesses.health import Health
from tensorhop_app.witnesses.processes import SILENT_AFTER_NS, ProcessState
from tensorhop_app.witnesses.tap_state import TapState

GONE_AFTER_NS = 60 * 10**9
RECENT_POLLS_S = 60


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
    recent_polls: tuple[tuple[int, dict[str, int]], ...] = ()  # the time of each, and the new requests that it found
    health_reading: HealthReading | None = None  # the latest
    health: Health = field(default_factory=Health)
    tap: TapState | None = None
    usage: Usage | None = None  # the latest
    # Of the probe in tritonserver.
    server_probe: ProbeState | None = None
    server_lost_copies: int = 0
    # These are set on the copy that a reader gets.
    unattributed: tuple[float, float] = (0, 0)  # copies, and their bytes
    gone: bool = False
    awaited: bool = False  # It reported until the service stopped, and has not had time to since its restart.
    # Of a record from the store, in place of what it was made from.
    stored_present: frozenset[str] = frozenset()
    stored_tapped: bool | None = None
    stored_served: frozenset[str] = frozenset()

    def copy(self) -> "SourceRecord":
        return replace(self, catalog=self.catalog.copy(), processes=dict(self.processes))

    @property
    def is_tapped(self) -> bool | None:
        """None for one that no witness has told of."""
        if not (self.reports or self.snapshot):
            return self.stored_tapped
        return self.tap is not None and self.tap.tap.state.state == "on"

    @property
    def has_ended(self) -> bool:
        """Whether all who reported have said goodbye."""
        tap_ended = self.tap is None or self.tap.ended
        return self.reports and tap_ended and all(state.unloaded for state in self.processes.values())

    @property
    def reports(self) -> bool:
        return bool(self.processes or self.tap)

    def instance_states(self, now_ns: int) -> dict[str, str]:
        """By process. One that was killed says no goodbye, and is `replaced` once another has reported in its place."""

        def place(state: ProcessState) -> tuple[str, str, str]:
            return state.process.server, state.process.model, state.process.instance

        def name(state: ProcessState) -> str:
            own, heir = state.state(now_ns), latest[place(state)]
            outlived = heir.state(now_ns) != "silent" or heir.heard_ns - state.heard_ns > SILENT_AFTER_NS
            return "replaced" if own == "silent" and outlived else own

        latest = {place(state): state for state in sorted(self.processes.values(), key=lambda state: state.heard_ns)}
        return {key: name(state) for key, state in self.processes.items()}

    def tapped_models(self) -> set[str]:
        return self.tap.loaded & self.catalog.configs.keys() if self.tap and not self.tap.ended else set()

    def served_models(self) -> dict[str, Config]:
        """Those that Triton says it has loaded."""
        polled = {model: found.config for model, found in self.snapshot.models.items()} if self.snapshot else {}
        named = self.tapped_models() | (self.stored_served & self.catalog.configs.keys())
        return polled | {model: self.catalog.configs[model] for model in named}

    def failed_loads(self) -> dict[str, str]:
        """With Triton's reasons. Only the tap sees a config that is refused, or a reload that fails."""
        return (self.snapshot.failed if self.snapshot else {}) | (self.tap.failed if self.tap else {})

    def loaded_models(self) -> set[str]:
        """Those that have reported, and have not said that they were unloaded."""
        return {state.process.model for state in self.processes.values() if not state.unloaded}

    def present_models(self) -> frozenset[str]:
        """Those that any witness says are loaded."""
        return self.stored_present or frozenset({*self.loaded_models(), *self.served_models()})


def as_one(runs: list[SourceRecord]) -> SourceRecord:
    """Of one server's records, the oldest first. It has several if it has outlived a service, or been away."""
    if len(runs) == 1:
        return runs[0]
    runs = sorted(runs, key=lambda run: run.last_ns)
    catalog = merged_catalog([run.catalog for run in runs])
    return replace(runs[-1], first_ns=min(run.first_ns for run in runs), catalog=catalog)
