"""Messages to the user, and the signals with which the user ends a command."""

from __future__ import annotations

import re
import signal
import sys

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Model names and errors come from elsewhere, and must not reach the terminal as escapes or direction overrides."""
    return _CONTROL_CHARACTERS.sub("?", text)


def tell(message: str) -> None:
    """Progress and warnings go to stderr, which leaves stdout to results."""
    print(f"tensorhop: {printable(message)}", file=sys.stderr, flush=True)


def interrupt_on_stop_signals() -> None:
    """Makes SIGTERM and a closed terminal unwind the stack as Ctrl-C does, so that clean-up runs."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup asks us to stay.
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
