"""A server's clock, which may be anywhere, as the service's own."""

_SECOND_NS = 1_000_000_000
_DRIFT_NS = 20_000


class ServerClock:
    def __init__(self) -> None:
        self.offset_ns = 0

    def follow(self, offset_ns: int) -> None:
        """The quickest batches tell its offset best, until it is set anew."""
        stepped = offset_ns - self.offset_ns > _SECOND_NS
        self.offset_ns = offset_ns if stepped else min(offset_ns, self.offset_ns + _DRIFT_NS)

    def local(self, server_ns: int, now_ns: int) -> int:
        return max(0, min(server_ns + self.offset_ns, now_ns))
