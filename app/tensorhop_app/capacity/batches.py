"""Whether batching pays: a line through what a model's batches of each size cost."""

from collections.abc import Mapping

import numpy as np

from tensorhop_app.totals.sums import Total

_ENOUGH = 3


def in_full_batches(by_size: Mapping[int, Total], mean_size: float, full_size: int) -> float | None:
    """The share of its present time that an item would take. None unless batches of two sizes have been timed."""
    if mean_size >= 0.9 * full_size:
        return 1.0
    timed = {size: cell for size, cell in by_size.items() if cell.count >= _ENOUGH and cell.sum}
    if len(timed) < 2 or not mean_size:
        return None
    costs, weights = [cell.sum / cell.count for cell in timed.values()], [cell.count**0.5 for cell in timed.values()]
    each, fixed = np.polyfit(list(timed), costs, 1, w=weights)
    each, fixed = max(1.0, each), max(0.0, fixed)
    return float((fixed / full_size + each) / (fixed / mean_size + each))
