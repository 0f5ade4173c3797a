"""Where in the model's code each recent error came from."""

from __future__ import annotations

import sys

from tensorhop.spans.lines import Lines, line_name
from tensorhop.spans.tracebacks import describe

_REMEMBERED = 64


class ErrorLines:
    """By their text, since Triton copies an error that is put into a response."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._by_text: dict[str, str | None] = {}

    def raised(self, error: BaseException) -> None:
        self._remember(describe(error), self._origin(error))

    def built(self, text: str) -> None:
        """A handler that turns an exception into a response is not where the fault is."""
        handled = sys.exc_info()[1]
        self._remember(text, (self._origin(handled) if handled is not None else None) or self._lines.current())

    def line_of(self, text: str) -> str | None:
        return self._by_text.get(text)

    def _origin(self, error: BaseException) -> str | None:
        line, trace = None, error.__traceback__
        while trace is not None:
            line = line_name(self._lines.relative(trace.tb_frame.f_code.co_filename), trace.tb_lineno) or line
            trace = trace.tb_next
        return line

    def _remember(self, text: str, line: str | None) -> None:
        if len(self._by_text) >= _REMEMBERED:
            self._by_text = {}
        self._by_text[text] = line
