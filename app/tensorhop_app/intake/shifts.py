"""Notices when a model on one server begins to do worse, although nothing was loaded."""

from tensorhop_app.rules.regression import ENOUGH_SPANS, Profile, worse

BLOCK_S = 10
USUAL_BLOCKS, CHANGED_BLOCKS = 6, 3
# The usual is renewed after so many blocks, and so follows slow changes.
_RENEW_AFTER_BLOCKS = 60


class ShiftWatch:
    def __init__(self) -> None:
        self._shift_s = 0
        self._block, self._block_since_s = Profile(), 0
        self._usual: Profile | None = None
        self._next_usual, self._next_blocks = Profile(), 0
        self._changed_blocks, self._changed_since_s = 0, 0

    @property
    def suspects(self) -> bool:
        return self._changed_blocks > 0

    def add(self, profile: Profile, at_s: int) -> int:
        """Returns since when it has been worse, or 0 while it is not."""
        self._block_since_s = self._block_since_s or at_s
        _add(self._block, profile)
        if at_s - self._block_since_s >= BLOCK_S and self._block.spans >= ENOUGH_SPANS:
            self._judge(self._block, self._block_since_s)
            self._block, self._block_since_s = Profile(), 0
        return self._shift_s

    def _judge(self, block: Profile, since_s: int) -> None:
        is_worse = self._usual is not None and bool(worse(self._usual, block))
        if is_worse == bool(self._shift_s):
            self._changed_blocks = 0
        else:
            self._changed_since_s = self._changed_since_s if self._changed_blocks else since_s
            self._changed_blocks += 1
            if self._changed_blocks == CHANGED_BLOCKS:
                self._shift_s, self._changed_blocks = self._changed_since_s if is_worse else 0, 0
        if not is_worse and not self._shift_s:
            _add(self._next_usual, block)
            self._next_blocks += 1
            if self._next_blocks == (_RENEW_AFTER_BLOCKS if self._usual else USUAL_BLOCKS):
                self._usual, self._next_usual, self._next_blocks = self._next_usual, Profile(), 0


def _add(whole: Profile, part: Profile) -> None:
    whole.spans += part.spans
    whole.failures += part.failures
    for into, histogram in ((whole.time_ns, part.time_ns), (whole.host_bytes, part.host_bytes)):
        for row in histogram.rows():
            into.add(*row)
