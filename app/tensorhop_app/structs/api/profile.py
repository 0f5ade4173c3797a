"""The lines of a Python model that take its time."""

from tensorhop_app.structs.api.base import Answer


class ProfileLine(Answer):
    """`on_cpu` is the share of its time in which it computed. `call` is the commonest library function under it."""

    line: str
    code: str
    share: float
    on_cpu: float
    duration_ns: int
    call: str | None


class LineChange(Answer):
    """The time of a line's code in a request, before and after. `line` is where it stood last."""

    line: str
    code: str
    before_ns: int
    after_ns: int


class ProfileChange(Answer):
    """Between the latest two revisions of a model's code. The versions are alike if one was edited in place."""

    previous_version: str
    version: str
    lines: list[LineChange]


class Profile(Answer):
    lines: list[ProfileLine]
    change: ProfileChange | None
