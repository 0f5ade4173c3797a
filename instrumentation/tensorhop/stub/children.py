"""Whether the model works through other processes, as vLLM does. What those do on a GPU is not seen from here."""

from __future__ import annotations

import os
import resource


class Children:
    def __init__(self) -> None:
        """Call after initialize: many libraries run a short command while they are imported."""
        self._ended = _work_of_ended()
        self._seen = False

    def overlook_ended(self) -> None:
        """For a child of our own."""
        self._ended = _work_of_ended()

    def seen(self) -> bool:
        """Stays true, since a span can be sent long after the child that served it has gone."""
        self._seen = self._seen or _has_child() or _work_of_ended() != self._ended
        return self._seen


def _has_child() -> bool:
    try:
        # WNOWAIT leaves an ended child, and its exit status, for the model to collect.
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except OSError:
        return False
    return True


def _work_of_ended() -> tuple[float, ...]:
    return tuple(resource.getrusage(resource.RUSAGE_CHILDREN))
