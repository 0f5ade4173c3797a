"""Messages to the user, and the signals with which the user ends a command."""

from __future__ import annotations

import re
import signal
import sys

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")
_stop_signals: list[int] = []


def printable(text: str) -> str:
    """Model names and errors come from elsewhere, and must not reach the terminal as escapes or direction overrides."""
    return _CONTROL_CHARACTERS.sub("?", text)


def tell(message: str) -> None:
    """Progress and warnings go to stderr, which leaves stdout to results."""
    print(f"tensorhop: {printable(message)}", file=sys.stderr, flush=True)


def interrupt_on_stop_signals() -> None:
    """Makes SIGTERM and a closed terminal unwind the stack as Ctrl-C does, so that clean-up runs."""
    _stop_signals.clear()
    signal.signal(signal.SIGINT, _interrupt)
    signal.signal(signal.SIGTERM, _interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup asks us to stay.
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))


def interrupt_if_stopped() -> None:
    """For a loop that waits. Python drops an interrupt that is raised in a finalizer, or in a fork's handlers."""
    if _stop_signals:
        raise KeyboardInterrupt


def _interrupt(number: int, _: object) -> None:
    _stop_signals.append(number)
    raise KeyboardInterrupt
