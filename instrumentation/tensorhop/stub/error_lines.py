"""Where each recent error came from."""

from __future__ import annotations

import sys

from tensorhop.common.facts import Raiser
from tensorhop.common.model_files import line_name
from tensorhop.stub.lines import Lines
from tensorhop.stub.tracebacks import describe

_REMEMBERED = 64
_MAX_CAUSES = 8


class ErrorLines:
    """By their text, since Triton copies an error that is put into a response."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._by_text: dict[str, tuple[str | None, list[Raiser]]] = {}

    def raised(self, error: BaseException) -> None:
        self._remember(describe(error), self._line_of(error), error)

    def built(self, text: str) -> None:
        """A handler that turns an exception into a response is not where the fault is."""
        handled = sys.exc_info()[1]
        self._remember(
            text, (self._line_of(handled) if handled is not None else None) or self._lines.current(), handled
        )

    def origin_of(self, text: str) -> tuple[str | None, list[Raiser]]:
        """The line in the model's own code, and who raised the exception and its causes."""
        return self._by_text.get(text, (None, []))

    def _line_of(self, error: BaseException) -> str | None:
        line, trace = None, error.__traceback__
        while trace is not None:
            line = line_name(self._lines.name_of(trace.tb_frame.f_code.co_filename), trace.tb_lineno) or line
            trace = trace.tb_next
        return line

    def _remember(self, text: str, line: str | None, error: BaseException | None) -> None:
        if len(self._by_text) >= _REMEMBERED:
            self._by_text = {}
        self._by_text[text] = line, _raisers(error)


def _raisers(error: BaseException | None) -> list[Raiser]:
    raisers: list[Raiser] = []
    while error is not None and len(raisers) < _MAX_CAUSES:
        trace = error.__traceback__
        while trace is not None and trace.tb_next is not None:
            trace = trace.tb_next
        raisers.append((trace.tb_frame.f_code.co_filename if trace else "", type(error).__name__))
        error = error.__cause__ or error.__context__
    return raisers
