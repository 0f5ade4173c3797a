"""What is amiss with tensorhop's own view of a window, and which figures that leaves in doubt."""

from collections.abc import Iterable

from msgspec import field

from tensorhop_app.structs.api.base import Answer

ROUND_TRIPS, HOST_BYTES, COPY_TIME, LATENCY, ERRORS = "round_trips", "host_bytes", "copy_time", "latency", "errors"
COPY_FIGURES = (ROUND_TRIPS, HOST_BYTES, COPY_TIME)
ALL_FIGURES = (*COPY_FIGURES, LATENCY, ERRORS)


class Problem(Answer):
    """Something that a reader must know before trusting the figures. `text` begins with `title`."""

    cause: str
    severity: str
    title: str
    text: str
    hides: list[str] = field(default_factory=list)
    models: list[str] = field(default_factory=list)

    def touches(self, figure: str, models: Iterable[str]) -> bool:
        """Whether that figure is in doubt for requests that run these models. One that names none may touch any."""
        return figure in self.hides and not (self.models and set(self.models).isdisjoint(models))


def problem(
    cause: str, severity: str, title: str, *details: str | None, hides: Iterable[str] = (), models: Iterable[str] = ()
) -> Problem:
    text = " ".join(part + "." * (part[-1] not in ".!?") for part in (title, *details) if part)
    return Problem(cause, severity, title, text, list(hides), sorted(set(models)))
