"""A download came before an upload, and nothing shows or excludes a link."""

from collections.abc import Iterator

from tensorhop_app.analysis.trace import Trace
from tensorhop_app.rules import words
from tensorhop_app.rules.base import Detailed, Facts, Finding, Group, Occurrence
from tensorhop_app.rules.host_round_trip import by_fault, fault_of

_CHECK = "Read the lines between the two: it is a round trip if what is uploaded was computed from the download."
# Why it is open, and what would settle it.
_DOUBTS: dict[str | None, tuple[str, str]] = {
    None: (
        "Nothing says where the upload comes from",
        "To settle it, instrument every Python model on the way with this release of tensorhop, start the server "
        "with `tensorhop run`, and record again.",
    ),
    "unread": (
        "The code on the way could not be followed: it is missing, too large, or outside the model repository",
        f"{_CHECK} It can be settled if both copies are made in files of the model's own, of 128 KiB or less.",
    ),
    "one_call": (
        "Both copies are made inside one call, whose code tensorhop does not read",
        "It is a round trip only if that call works on the host in its middle. Its source would show that.",
    ),
    "unresolved": (
        "Whether the one reaches the other depends on a branch, an index or a call that the source leaves open",
        f"{_CHECK} tensorhop can settle it if each alternative is uploaded on a line of its own.",
    ),
}


def observe(trace: Trace) -> Iterator[Occurrence]:
    for route, trips in by_fault(trace.possible_round_trips):
        variant = Detailed(fault_of(route), route)
        yield Occurrence(trips[0].download.node, route.tensor, route.line, variant, amount=trips[0].bytes)


def explain(group: Group, facts: Facts) -> Finding | None:
    fault, route = group.variant
    if (group.model, "host_round_trip", group.tensor, group.line, fault) in facts.faults:
        return None
    doubt = next((way.doubt for way in route.known_ways(facts.catalog) if way.doubt in _DOUBTS and way.doubt), None)
    why, settle = _DOUBTS[doubt]
    config = facts.catalog.configs.get(group.model)
    if doubt is None and config is not None and not config.is_python:
        settle = f"It is a round trip if an operation of {group.model} runs on the CPU, and its result goes to the GPU."
    size = words.size(group.median("amount"))
    summary = f"{route.sentence(facts.catalog)} {why}, so the download ({size}) may or may not come back."
    return Finding("info", summary, settle, cause=route.cause, certainty="possible", path=route.path(facts.catalog))
