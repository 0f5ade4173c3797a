"""All that the hooks touch for a request which the tap does not record.

They meet it with cold caches, where each object that they read and each C function that they call can cost a
microsecond. So it is one small object, and whatever can wait is left to the publisher.
"""

from __future__ import annotations

from typing import Any

from tensorhop.stub.tracked import Origin


class Rest:
    __slots__ = ("called", "holds", "model", "names", "requests", "untracked")

    def __init__(self) -> None:
        self.holds = False  # The tap leads, and no request is tracked.
        self.model: object = None  # that Triton calls, until it is finalized
        self.requests = 0  # all that have begun. Only the thread of execute adds to this.
        # An execute in which nothing is recorded is not tracked, unless something in it turns out to be worth keeping.
        # Its requests, start and origin wait here, so whichever thread takes them out is the one to deal with them.
        self.untracked: list[tuple[list[Any], int, Origin]] = []
        # The model of each BLS request that was built meanwhile, by its id. Whatever is built there next replaces it.
        self.names: dict[int, str] = {}
        self.called: list[str] = []  # the model of each call that the publisher has yet to count
