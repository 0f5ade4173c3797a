"""Where in the model's code each recent error came from."""

from __future__ import annotations

import sys

from tensorhop.spans.lines import Lines, line_name
from tensorhop.spans.tracebacks import describe

_REMEMBERED = 64
_MAX_FILES_AND_TYPES, _MAX_CAUSES = 256, 8


class ErrorLines:
    """By their text, since Triton copies an error that is put into a response."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._by_text: dict[str, str | None] = {}
        # Of the exceptions seen so far, for masking. Another thread reads them, so they are replaced and never changed.
        self.files: frozenset[str] = frozenset()
        self.types: frozenset[str] = frozenset()

    def raised(self, error: BaseException) -> None:
        self._note_raisers(error)
        self._remember(describe(error), self._origin(error))

    def built(self, text: str) -> None:
        """A handler that turns an exception into a response is not where the fault is."""
        handled = sys.exc_info()[1]
        self._note_raisers(handled)
        self._remember(text, (self._origin(handled) if handled is not None else None) or self._lines.current())

    def line_of(self, text: str) -> str | None:
        return self._by_text.get(text)

    def _origin(self, error: BaseException) -> str | None:
        line, trace = None, error.__traceback__
        while trace is not None:
            line = line_name(self._lines.relative(trace.tb_frame.f_code.co_filename), trace.tb_lineno) or line
            trace = trace.tb_next
        return line

    def _note_raisers(self, error: BaseException | None) -> None:
        for _ in range(_MAX_CAUSES):
            if error is None or len(self.files) + len(self.types) >= _MAX_FILES_AND_TYPES:
                return
            trace = error.__traceback__
            while trace is not None and trace.tb_next is not None:
                trace = trace.tb_next
            self.files |= {trace.tb_frame.f_code.co_filename} if trace else set()
            self.types |= {type(error).__name__}
            error = error.__cause__ or error.__context__

    def _remember(self, text: str, line: str | None) -> None:
        if len(self._by_text) >= _REMEMBERED:
            self._by_text = {}
        self._by_text[text] = line
