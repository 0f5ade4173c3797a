"""What several answers share."""

from msgspec import Struct

# Weighted totals are fractions, and exact ones are whole numbers.
Amount = int | float


class Answer(Struct, gc=False):
    """An answer or a part of one. The garbage collector does not see these, so none may be part of a cycle."""


class Percentiles(Answer):
    p50: int | None
    p95: int | None
    p99: int | None


class PathStep(Answer):
    """A line that data passes on the host."""

    line: str
    code: str | None


class Refusal(Answer):
    """Why a request was not answered, in one sentence."""

    detail: str
