"""Which of a caller's calls are one step that repeats, and which are different steps of the same model."""

from collections.abc import Sequence
from itertools import groupby

# More places than this for one model and one line are a loop, however irregular.
_MAX_TURNS = 4

Site = tuple[str, str]  # the model that is called, and where in the caller's code, or "" if that is not known


def turns_of(calls: Sequence[Site]) -> list[int]:
    """For each call, how many earlier steps have its model and its site. Calls that agree in all three are one step."""
    runs = [(site, len(list(alike))) for site, alike in groupby(calls)]
    sites = [site for site, _ in runs]
    latest: dict[Site, tuple[int, int]] = {}
    turns: list[int] = []
    for index, (site, length) in enumerate(runs):
        before, turn = latest.get(site, (index, 0))
        if before < index and turn < _MAX_TURNS - 1 and not _is_a_lap(sites, before, index):
            turn += 1
        latest[site] = index, turn
        turns += [turn] * length
    return turns


def _is_a_lap(sites: list[Site], start: int, end: int) -> bool:
    """Code that comes back to a line has looped. Where all calls have one line, only a repeated order shows that."""
    lap = sites[start:end]
    if any(line != lap[0][1] for _, line in lap):
        return True
    return sites[end : end + len(lap)] == lap or sites[max(0, start - len(lap) + 1) : start] == lap[1:]
