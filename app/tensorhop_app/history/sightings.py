"""When each finding's occurrences were first and last seen on each source, and its latest examples."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tensorhop_app.history.archive import Sighting
from tensorhop_app.totals.keys import Occurrences

EXAMPLES = 3
MAX_GROUPS = 20_000
_CLOCK_WENT_BACK_NS = 3600 * 10**9


@dataclass(slots=True)
class _Seen:
    first_ns: int
    last_ns: int
    examples: tuple[tuple[int, str], ...] = ()
    delivered: bool = False

    def sighting(self) -> Sighting:
        return Sighting(self.first_ns // 10**9, self.last_ns // 10**9, self.examples)


def combined(sightings: Iterable[Sighting]) -> Sighting:
    """Merges one or more sightings. The latest example comes first."""
    firsts, lasts, examples = zip(*sightings, strict=True)
    by_id = {trace_id: at_ns for some in examples for at_ns, trace_id in some}
    latest = sorted(((at_ns, trace_id) for trace_id, at_ns in by_id.items()), key=lambda example: -example[0])
    return Sighting(min(firsts), max(lasts), latest[:EXAMPLES])


class Sightings:
    def __init__(self, example_every_ns: int) -> None:
        self._example_every_ns = example_every_ns
        self._seen: dict[tuple[str, Occurrences], _Seen] = {}

    def note(self, source: str, group: Occurrences, at_ns: int, trace_id: str) -> bool:
        """Whether the trace has become one of the examples."""
        seen = self._seen.get((source, group))
        if seen is None or at_ns < seen.last_ns - _CLOCK_WENT_BACK_NS:
            if len(self._seen) >= MAX_GROUPS:
                self._seen = dict(sorted(self._seen.items(), key=lambda item: item[1].last_ns)[MAX_GROUPS // 4 :])
            seen = self._seen[source, group] = _Seen(at_ns, at_ns)
        elif at_ns > seen.last_ns:
            seen.last_ns = at_ns
        elif at_ns < seen.first_ns:
            seen.first_ns = at_ns
        seen.delivered = False
        if not trace_id or (len(seen.examples) == EXAMPLES and at_ns - seen.examples[-1][0] < self._example_every_ns):
            return False
        seen.examples = (*seen.examples[1 - EXAMPLES :], (at_ns, trace_id))
        return True

    def cites(self, source: str, groups: Iterable[Occurrences], trace_id: str) -> bool:
        found = filter(None, (self._seen.get((source, group)) for group in groups))
        return any(cited == trace_id for seen in found for _, cited in seen.examples)

    def all(self) -> Iterator[tuple[str, Occurrences, Sighting]]:
        return ((source, group, seen.sighting()) for (source, group), seen in self._seen.items())

    def take_changed(self) -> Iterator[tuple[str, Occurrences, Sighting]]:
        for (source, group), seen in self._seen.items():
            if not seen.delivered:
                seen.delivered = True
                yield source, group, seen.sighting()

    def forget(self, sources: set[str]) -> None:
        self._seen = {key: seen for key, seen in self._seen.items() if key[0] not in sources}
