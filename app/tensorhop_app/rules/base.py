"""What a rule is given, and what it gives."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.trace import TraceNode
from tensorhop_app.structs.api import ProfileLine
from tensorhop_app.structs.fields import Certainty
from tensorhop_app.structs.machine import Death
from tensorhop_app.structs.tap import ConfigLines
from tensorhop_app.structs.wire import CitedLine
from tensorhop_app.totals.histogram import Histogram
from tensorhop_app.totals.sums import Total
from tensorhop_app.witnesses.health import FirstFailure

Severity = Literal["critical", "warning", "info"]
MIB = 2**20


class Occurrence(NamedTuple):
    """Those of one request with the same tensor, line and variant are added up."""

    node: TraceNode
    tensor: str | None = None
    line: str | None = None
    variant: tuple[Any, ...] = ()  # whatever else `explain` needs; it must not vary from request to request
    cost_ns: int | None = None
    saving_ns: int | None = None
    amount: int | None = None  # bytes, or calls: the rule's own measure


class Detailed(NamedTuple):
    """A variant of which only `fault` tells one finding from another. The commonest `detail` is the one explained."""

    fault: tuple[Any, ...]
    detail: Any


@dataclass
class Group:
    """The occurrences of one thing."""

    model: str
    tensor: str | None
    line: str | None
    variant: tuple[Any, ...]
    count: float = 0.0
    seen: float = 0.0  # without weights; for what is recorded whenever it happens, this is the better count
    share: float | None = None
    measures: defaultdict[str, Histogram] = field(default_factory=lambda: defaultdict(Histogram))

    def median(self, measure: str) -> int | None:
        """None unless most occurrences had the measure."""
        histogram = self.measures[measure]
        return histogram.quantile(0.5) if 2 * histogram.count >= self.count else None

    def is_usual(self, share: float, at_least: int) -> bool:
        """One sampled trace shows no pattern, however many requests it stands for."""
        return self.seen >= at_least and (self.share or 0) >= share


@dataclass
class Facts:
    """The rest of the window."""

    catalog: Catalog
    latency: dict[str, Histogram]
    triton_queue_ns: dict[str, float]
    single_share: dict[str, float]  # of a model's requests, those that ran alone
    input_shapes: dict[str, dict[str, dict[Any, float]]]
    requests: dict[str, tuple[float, float | None]]  # with how many of them failed
    queue: dict[str, Histogram]
    callees: dict[str, set[str]]  # by their BLS caller
    passed_over: float  # requests that were amiss, and came too fast to be recorded
    faults: dict[tuple[Any, ...], Group] = field(default_factory=dict)  # by model, rule, tensor, line and fault
    deaths: dict[str, list[tuple[str, Death, FirstFailure | None]]] = field(default_factory=dict)  # with their servers
    compute: dict[str, Histogram] = field(default_factory=lambda: defaultdict(Histogram))
    config_lines: dict[str, ConfigLines] = field(default_factory=dict)
    most_clients: dict[str, int] = field(default_factory=dict)  # the most of their requests that were open at once
    has_served: Callable[[str], bool] = lambda model: False  # in any window
    spent: Callable[[str, str], Total] = lambda model, what: Total()  # as `keys.Spent` has it
    # Given a model and whether its slow tail is meant, the line that takes the time.
    leading_line: Callable[[str, bool], ProfileLine | None] = lambda model, of_slow_tail: None


class Edit(NamedTuple):
    file: str
    line: int | None  # None: wherever `before` stands
    before: str | None  # None: `after` is appended
    after: str


class Finding(NamedTuple):
    severity: Severity
    summary: str
    advice: str | None
    edits: tuple[Edit, ...] = ()
    saving_basis: str | None = None  # without one, no saving is shown
    cause: str | None = None
    certainty: Certainty | None = None
    path: tuple[CitedLine, ...] = ()
    saving_is_upper_bound: bool = False
    counted: tuple[float, float | None] | None = None  # a count and a share that are better than the group's
    line: str | None = None  # where the group has none, since the line does not tell one finding from another
    saving_ns: int | None = None  # where it is not the median of the group's
    predicted_rate: float | None = None
    is_resolved: bool | None = None  # where that does not follow from its having stopped


class Rule(Protocol):
    """A rule that shows in single traces also has `observe(trace) -> Iterable[Occurrence]`.

    If few traces concern it, it can have `concerns(trace) -> bool`, which spares the others its `observe`.
    That is asked once for each pattern of trace, so it must read only what `analysis/pattern_key.py` lists.
    """

    def explain(self, group: Group, facts: Facts) -> Finding | None: ...
