"""Notes in a server's totals what its witnesses say that they missed, so that the history knows it too."""

from collections.abc import Iterable

from tensorhop.common.wire import HEARTBEAT_S
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.structs.tap import TapBatch
from tensorhop_app.structs.wire import Batch, Counters
from tensorhop_app.totals import keys
from tensorhop_app.totals.timeline import Timeline
from tensorhop_app.witnesses.tap_state import TapState

_IN_TRITONSERVER = ""
_OVERDUE_NS = 1.5 * HEARTBEAT_S * 1e9


class BlindSpots:
    """Call it with each batch before the batch updates `record` or the tap's state, since it compares the two."""

    def __init__(self, record: SourceRecord, timeline: Timeline) -> None:
        self._record, self._timeline = record, timeline
        # By server, since those of a recording share one intake.
        self._latest_taps: dict[str, TapState] = {}

    def note_batch(self, batch: Batch, increase: Counters, at_ns: int) -> None:
        process, record = batch.process, self._record
        served = bool(increase.requests or batch.spans)
        if served and process.probe.state == "off":
            self._unmeasured(process.model, "probe_off", at_ns, process.version)
        if increase.lost_copies:
            self._unmeasured(process.model, "lost_copies", at_ns, process.version)
        server_probe = batch.server_reports[-1].probe if batch.server_reports else record.server_probe
        # The first report on that probe can come after the requests that it missed.
        if (served or record.server_probe is None) and server_probe and server_probe.state == "off":
            self._unmeasured(_IN_TRITONSERVER, "server_probe_off", at_ns)
        if record.server_probe and any(report.lost > record.server_lost_copies for report in batch.server_reports):
            self._unmeasured(_IN_TRITONSERVER, "lost_copies", at_ns)

    def note_tap_batch(self, batch: TapBatch, state: TapState, now_ns: int) -> None:
        tap, earlier = batch.tap, self._latest_taps.get(batch.tap.server)
        if state.cursor.has(batch.sequence):
            return
        self._latest_taps[tap.server] = state
        if batch.sequence == 1 and batch.increases.dropped.get("fault"):
            # In stored batches, a collector that did not know how far the one before it got says so in this way.
            self._timeline.add(now_ns, keys.Gap("collector_replaced"), 1)
            self._gap("collector_replaced", [earlier.heard_ns] if earlier else [])
        elif earlier and earlier.tap.pid != tap.pid and earlier.loaded and not earlier.ended:
            self._gap("collector_vanished", [earlier.heard_ns])
        elif state.cursor.highest and batch.sequence > state.cursor.highest + 1:
            self._gap("report_lost", [state.heard_ns or min(state.cursor.made_ns, now_ns), now_ns])
        if batch.increases.models and tap.probe.state == "off":
            self._unmeasured(_IN_TRITONSERVER, "server_probe_off", now_ns)
        if tap.lost_copies > (0 if batch.sequence == 1 else state.tap.lost_copies):
            self._unmeasured(_IN_TRITONSERVER, "lost_copies", now_ns)

    def note_incomplete_end(self) -> None:
        self._gap("timeout", [self._record.last_ns])

    def close(self, now_ns: int) -> None:
        """Records a gap for each tap that fell silent.

        Until now its state showed the silence, and it might still have come back with exact counts.
        """
        for state in self._latest_taps.values():
            shown = self._record.kind == "recording" and state is self._record.tap and state.state(now_ns) == "silent"
            if not state.ended and now_ns - state.heard_ns > _OVERDUE_NS and not shown:
                self._gap("collector_vanished", [state.heard_ns, self._record.last_ns])
        self._latest_taps.clear()

    def _gap(self, cause: str, ends_ns: Iterable[int]) -> None:
        for at_ns in ends_ns:
            self._timeline.add(at_ns, keys.Gap(cause), 0, 1)

    def _unmeasured(self, model: str, cause: str, at_ns: int, version: str = "") -> None:
        self._timeline.add(at_ns, keys.Unmeasured(model, cause), 1, version=version)
