"""How often to post. A post costs as much CPU as a dozen spans, however little it holds."""

from __future__ import annotations

# The service waits 0.7 s for a tree's spans before it shows the tree without them.
STEADY_S = 0.6
_BURST = 5.0


class Cadence:
    """News goes out at once, so that someone who tries a few requests sees them. Steady traffic waits its turn."""

    def __init__(self) -> None:
        self._credit = _BURST
        self._asked_s = self._due_s = 0.0

    def is_due(self, now_s: float, has_news: bool) -> bool:
        """Without news it is still due every `STEADY_S`, for whatever the caller's test of news may miss."""
        self._credit = min(_BURST, self._credit + (now_s - self._asked_s) / STEADY_S)
        self._asked_s = now_s
        if now_s - self._due_s < STEADY_S and not (has_news and self._credit >= 1):
            return False
        self._credit, self._due_s = max(0.0, self._credit - has_news), now_s
        return True
