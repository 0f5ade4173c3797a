"""Adds up periods into the slices of time that a read asks for."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tensorhop_app.totals.key_table import KeyIndex, model_of
from tensorhop_app.totals.keys import Key
from tensorhop_app.totals.period import Period
from tensorhop_app.totals.totals import Part


class Choice(NamedTuple):
    """Which totals to read. None takes all."""

    kinds: Collection[type[Key]] | None = None
    models: Collection[str] | None = None
    version: str | None = None
    of_any_model: Collection[type[Key]] = ()  # kinds to which `models` does not apply, besides those that name none


def gather(index: KeyIndex, periods: Iterable[tuple[int, Period]], cuts_s: Sequence[int], choice: Choice) -> Part:
    """Slice N has the periods that begin from cut N and before the next."""
    keys = index.keys
    size = len(keys)
    chosen: Sequence[int] = range(size)
    if choice.kinds is not None:
        chosen = [n for kind in choice.kinds for n in index.by_kind.get(kind, ()) if n < size]
    if choice.models is not None:
        models = {None, *choice.models}
        chosen = [n for n in chosen if model_of(keys[n]) in models or type(keys[n]) in choice.of_any_model]
    whole = isinstance(chosen, range)
    numbers = np.arange(size) if whole else np.array(chosen, np.int64)
    is_chosen, columns = np.zeros(size, bool), np.zeros(size, np.int64)
    is_chosen[numbers], columns[numbers] = True, np.arange(len(numbers))
    counts, sums = np.zeros((2, len(cuts_s) - 1, len(numbers)))
    for start_s, period in periods if len(numbers) else ():
        if cuts_s[0] <= start_s < cuts_s[-1]:
            row, period = bisect_right(cuts_s, start_s) - 1, period.of_version(choice.version)
            cells = slice(None) if whole else np.flatnonzero(is_chosen.take(period.numbers))
            places = period.numbers if whole else columns[period.numbers[cells]]
            counts[row] += np.bincount(places, period.counts[cells], len(numbers))
            sums[row] += np.bincount(places, period.sums[cells], len(numbers))
    used = np.flatnonzero(counts.any(axis=0) | sums.any(axis=0))
    return Part([keys[number] for number in numbers[used].tolist()], counts[:, used], sums[:, used])
