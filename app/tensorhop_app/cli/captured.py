"""`tensorhop.capture()`: the traffic that is sent inside a `with` block, for a test or a notebook."""

import contextlib
import gzip
import io
import math
import os
import tempfile
from collections.abc import Iterable
from functools import cached_property
from html import escape
from pathlib import Path
from types import TracebackType

from tensorhop.cli.public import CommandError, service_url
from tensorhop_app.cli import text
from tensorhop_app.cli.budget import Budget, parse_limits, read_budget
from tensorhop_app.cli.check_result import CheckResult
from tensorhop_app.cli.gathering import fetch, gather
from tensorhop_app.cli.inputs import RecordedInput
from tensorhop_app.cli.judging import judge_input
from tensorhop_app.cli.listener import Listener
from tensorhop_app.cli.output_file import replacing
from tensorhop_app.export.reports import html, literal
from tensorhop_app.structs import api
from tensorhop_app.structs.recording import INCOMPLETE
from tensorhop_app.structs.report import Report

__all__ = ["BudgetError", "CommandError", "Run"]

_ALL_TRACES = 1_000_000


class BudgetError(AssertionError):
    """A limit is broken or could not be verified, or there was no traffic."""

    def __init__(self, message: str, result: CheckResult) -> None:
        super().__init__(message)
        self.result = result


class _Traffic:
    """What had been captured at one moment."""

    def __init__(self, path: Path, missing: list[api.Problem]) -> None:
        self.input = RecordedInput(path)
        self.missing = missing
        self.lines = path.read_bytes()

    @cached_property
    def traces(self) -> list[api.Trace]:
        rows = sorted(self.input.traces(_ALL_TRACES), key=lambda row: row.start_ns)
        return fetch(self.input, [row.id for row in rows])


class Run:
    """After the block its answers are fixed. Inside it, each read waits for the traffic sent so far."""

    def __init__(self, url: str | None = None, *, source: str | None = None, timeout: float = 30.0) -> None:
        if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
            raise ValueError(f"timeout={timeout!r} is not a number of seconds above 0")
        self._url = service_url(url)
        self._source = source
        self._timeout = timeout
        self._held = contextlib.ExitStack()
        self._listener: Listener | None = None
        self._final: _Traffic | None = None

    def __enter__(self) -> "Run":
        if self._listener is not None or self._final is not None:
            raise RuntimeError("A capture runs once; call tensorhop.capture() again.")
        with contextlib.ExitStack() as held:
            folder = held.enter_context(tempfile.TemporaryDirectory(prefix="tensorhop-capture-"))
            listener = Listener(self._url, self._source, Path(folder, "capture.jsonl"))
            listener.start()
            held.callback(listener.stop)
            self._listener, self._held = listener, held.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None) -> None:
        try:
            if self._listener is not None and (kind is None or issubclass(kind, Exception)):
                self._final = self._traffic()
        except CommandError:
            # The block's own exception says more.
            if kind is None:
                raise
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Ends the capture at once, with no result."""
        self._listener = None
        self._held.close()

    @property
    def traces(self) -> list[api.Trace]:
        """Oldest first."""
        return self._traffic().traces

    @property
    def findings(self) -> list[api.Finding]:
        """The gravest first."""
        return self._traffic().input.findings().findings

    @property
    def summary(self) -> api.Summary:
        return self._traffic().input.summary()

    @property
    def report(self) -> Report:
        traffic = self._traffic()
        return gather(traffic.input, traffic.missing)

    def assert_budget(
        self, budget: str | os.PathLike[str] | None = None, *, model: str | Iterable[str] = (), **limits: float | str
    ) -> CheckResult:
        """As `tensorhop check`. `limits` are written as in the budget file, such as max_p99="50 ms"."""
        __tracebackhide__ = True
        only = [model] if isinstance(model, str) else list(model)
        allowed = read_budget(Path(budget)) if budget is not None else Budget()
        allowed.general.update(parse_limits(limits))
        if not allowed.general and not any(allowed.models.values()):
            raise ValueError("no limit is set; give one such as max_round_trips=0, or a budget file that has one")
        if unlimited := [name for name in only if not allowed.of(name)]:
            raise ValueError(f"the budget sets no limit for {unlimited[0]}")
        traffic = self._traffic()
        result, findings = judge_input(allowed, traffic.input, only, traffic.missing)
        if result.result == "passed":
            return result
        details = io.StringIO()
        text.print_check(result, findings, details)
        # The verdict comes first, since a test runner's summary shows one line.
        *table, verdict = (line.rstrip() for line in details.getvalue().splitlines())
        raise BudgetError(
            "\n".join([verdict, *(literal.line(problem.text) for problem in traffic.missing), "", *table]).rstrip(),
            result,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a recording, for `tensorhop open`, `report` and `compare`."""
        traffic = self._traffic()
        with replacing(Path(path)) as partial:
            partial.write_bytes(gzip.compress(traffic.lines + INCOMPLETE * bool(traffic.missing), mtime=0))

    def __repr__(self) -> str:
        if self._final is None:
            return f"<tensorhop capture from {self._url}, {'running' if self._listener else 'not running'}>"
        verdict = literal.line(
            " ".join([*(problem.text for problem in self._final.missing), self._final.input.findings().verdict.text])
        )
        return f"<tensorhop capture of {self.summary.most_requests:,.0f} requests: {verdict}>"

    def _repr_html_(self) -> str | None:
        """In a frame, which keeps the report's style out of the notebook."""
        if self._final is None and self._listener is None:
            return None
        style = "width: 100%; height: 40rem; border: 0; resize: vertical"
        # A link within a frame's own text would otherwise lead to the notebook's address.
        page = html.render(self.report).replace('href="#', 'href="about:srcdoc#')
        return f'<iframe title="tensorhop report" sandbox style="{style}" srcdoc="{escape(page)}"></iframe>'

    def _traffic(self) -> _Traffic:
        if self._final is not None:
            return self._final
        if self._listener is None:
            raise RuntimeError("Nothing was captured; use it as `with tensorhop.capture() as run:`.")
        missing = self._listener.catch_up(self._timeout)
        with self._listener.paused() as path:
            return _Traffic(path, missing)
