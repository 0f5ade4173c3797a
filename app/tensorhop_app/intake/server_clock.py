"""A server's clock, which may be anywhere, as the service's own."""

_SECOND_NS = 1_000_000_000
_DRIFT_NS = 20_000
_LATE_FOR_NS, _MAX_WAIT_NS = 2 * _SECOND_NS, 120 * _SECOND_NS


class ServerClock:
    def __init__(self) -> None:
        self.offset_ns = 0
        self._sent_ns: int | None = None  # of the batch before
        self._late_since_ns: int | None = None

    def follow(self, sent_ns: int, now_ns: int) -> None:
        """The quickest batches tell its offset best, until it is set anew.

        Batches that waited for a frozen service seem to come from a clock that was set back. But that clock has not
        gone back since the batch before, and prompt ones follow at once.
        """
        offset_ns, before_ns, self._sent_ns = now_ns - sent_ns, self._sent_ns, sent_ns
        if offset_ns - self.offset_ns <= _SECOND_NS:
            self.offset_ns = min(offset_ns, self.offset_ns + _DRIFT_NS)
        else:
            self._late_since_ns = self._late_since_ns or now_ns
            has_waited = before_ns is not None and sent_ns > before_ns
            if has_waited and now_ns - self._late_since_ns < _LATE_FOR_NS and offset_ns - self.offset_ns < _MAX_WAIT_NS:
                return
            self.offset_ns = offset_ns
        self._late_since_ns = None

    def local(self, server_ns: int, now_ns: int) -> int:
        return max(0, min(server_ns + self.offset_ns, now_ns))
