"""How far the batches of one process have been counted."""

import msgspec

from tensorhop_app.structs.wire import Counters

_MAX_GAPS = 1024


class Cursor(msgspec.Struct):
    """Kept in the store, so that a batch retried across a restart still counts once."""

    highest: int = 0
    # Sequence numbers below `highest` that have not arrived.
    gaps: set[int] = set()
    counters: Counters = msgspec.field(default_factory=Counters)
    made_ns: int = 0  # of the latest batch, on its server's clock

    def has(self, sequence: int) -> bool:
        return sequence <= self.highest and sequence not in self.gaps

    def admit(self, sequence: int) -> bool:
        if sequence > self.highest:
            self.gaps.update(range(max(self.highest + 1, sequence - _MAX_GAPS), sequence))
            self.highest = sequence
            if len(self.gaps) > _MAX_GAPS:
                self.gaps = set(sorted(self.gaps)[-_MAX_GAPS:])
            return True
        missing = sequence in self.gaps
        self.gaps.discard(sequence)
        return missing
