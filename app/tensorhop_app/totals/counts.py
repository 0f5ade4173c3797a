"""Turns what each witness counted into one count of each model's requests and calls.

Totals keep the witnesses' counts apart, because metrics publish them apart, and because which witness is best can be
known only later: a poll may count a model's requests before its mixin has been heard.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from tensorhop_app.totals import keys

# A count over a whole window, or one for each of its steps.
N = TypeVar("N", float, NDArray[np.float64])


class Counts(Generic[N]):
    def __init__(
        self, rows: Callable[[Any], Iterable[tuple[Any, N, N]]], zero: N, loaded: Container[str], of_one_version: bool
    ) -> None:
        """`rows` gives each key of a kind once, with its count and its sum."""
        self._rows: Callable[[Any], Iterable[tuple[Any, N, N]]] = rows
        self._zero: N = zero
        self._loaded, self._of_one_version = loaded, of_one_version

    @cached_property
    def requests(self) -> dict[str, tuple[N, N | None]]:
        """Each model's requests and errors. Errors are None where only the model's callers counted it."""
        counts = dict(self.untapped_requests)
        for key, count, errors in self._rows(keys.Served):
            untapped, its_errors = counts.get(key.model, (self._zero, self._zero))
            counts[key.model] = (untapped + count, None if its_errors is None else its_errors + errors)
        # While a model serves several versions at once, a tap's counts belong to none, and only the mixin's do.
        for key, count, errors in self._rows(keys.Requests) if self._of_one_version else ():
            if key.tapped and (key.model not in counts or np.sum(count) > np.sum(counts[key.model][0])):
                counts[key.model] = (count, errors)
        return counts

    @cached_property
    def calls(self) -> dict[tuple[str, str], N]:
        """BLS calls, by caller and callee."""
        calls = {(key.caller, key.callee): count for key, count, _ in self._rows(keys.ServedCalls)}
        for key, count, _ in self._rows(keys.Calls):
            edge = (key.caller, key.callee)
            if not key.tapped:
                calls[edge] = calls.get(edge, self._zero) + count
            elif key.callee not in self._loaded:  # Such a call never reached Triton, so the tap did not see it.
                calls.setdefault(edge, count)
        return calls

    @cached_property
    def untapped_requests(self) -> dict[str, tuple[N, N | None]]:
        """On servers without a tap, from the best witness: the model itself, else Triton, else its callers."""
        counts: dict[str, tuple[N, N | None]] = {model: (n, None) for model, n in self.untapped_calls_to.items()}
        counts.update((key.model, (count, errors)) for key, count, errors in self._rows(keys.TritonRequests))
        counts.update(
            (key.model, (count, errors)) for key, count, errors in self._rows(keys.Requests) if not key.tapped
        )
        return counts

    @cached_property
    def untapped_calls_to(self) -> dict[str, N]:
        calls: dict[str, N] = defaultdict(lambda: self._zero)
        for key, count, _ in self._rows(keys.Calls):
            if not key.tapped:
                calls[key.callee] = calls[key.callee] + count
        return dict(calls)
