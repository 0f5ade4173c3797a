"""One node, edge or tensor: its placement over time, its shapes and its copies."""

from collections import defaultdict
from typing import Any

import numpy as np

from tensorhop_app.totals.histogram import Histogram
from tensorhop_app.totals.keys import OTHER, Key
from tensorhop_app.views.window import Json, Window, number

_STEPS_S = (1, 10, 60, 300)
_MAX_POINTS = 400


def detail_view(window: Window, model: str, target: str | None, tensor: str | None, findings: list[Json]) -> Json:
    kind = "tensor" if target is None else "hop"

    def sighting(labels: Key) -> tuple[str, str, str, Any, str] | None:
        """The role, name, dtype, shape and device of a total that is part of the selection."""
        if target is None:
            owner, role, name, dtype, shape, device = labels
            selected = owner == model
        else:
            source, callee, _, direction, name, dtype, shape, _, device = labels
            selected, role = (source, callee) == (model, target), "input" if direction == "request" else "call_output"
        return (role, name, dtype, shape, device) if selected and tensor in (None, name) else None

    tensors: dict[tuple[str, str, str], Json] = {}
    for labels, count, _ in window.totals.rows(kind):
        if seen := sighting(labels):
            role, name, dtype, shape, device = seen
            blank = {"name": name, "role": role, "dtype": dtype, "cpu": 0, "gpu": 0, "shapes": defaultdict(float)}
            entry = tensors.setdefault((role, name, dtype), blank)
            entry[device[:3]] = number(entry[device[:3]] + count)
            entry["shapes"][shape] += count
    for entry in tensors.values():
        shapes = sorted(entry["shapes"].items(), key=lambda item: -item[1])
        entry["shapes"] = [{"shape": None if s == OTHER else list(s), "count": number(count)} for s, count in shapes]

    sides: dict[str, list[int]] = {"cpu": [], "gpu": []}
    for key_number in window.table.by_kind[kind]:
        if seen := sighting(window.table.keys[key_number][1:]):
            sides[seen[4][:3]].append(key_number)
    models = {model, target}
    names = {name for _, name, _ in tensors} if tensor or target else None
    return {
        "sampled": window.sampled,
        "placement": _placement(window, sides),
        "tensors": list(tensors.values()),
        "batch_sizes": window.batch_sizes().get(target or model, {}),
        "copies": _copies(window, target or model, names),
        "findings": [
            finding
            for finding in findings
            if finding["model"] in models
            and (names is None or finding["tensor"] in names or (not tensor and finding["model"] == target))
        ],
    }


def _placement(window: Window, sides: dict[str, list[int]]) -> Json:
    periods = list(window.periods())
    if not periods:
        return {"t": [], "cpu": [], "gpu": []}
    first_s = min(start_s for start_s, _ in periods)
    last_s = max(window.until_ns // 1_000_000_000, *(start_s for start_s, _ in periods))
    # One step for the whole series, so that its points compare.
    longest_s = max(period.length_s for _, period in periods)
    step_s = next((s for s in _STEPS_S if s >= longest_s and (last_s - first_s) / s <= _MAX_POINTS), _STEPS_S[-1])
    times = list(range(first_s - first_s % step_s, last_s + 1, step_s))
    series: Json = {"t": times}
    for side, numbers in sides.items():
        chosen = np.zeros(len(window.table.keys), dtype=bool)
        chosen[numbers] = True
        counts = [0.0] * len(times)
        for start_s, period in periods:
            counts[(start_s - times[0]) // step_s] += float(period.counts[chosen[period.numbers]].sum())
        series[side] = [number(count) for count in counts]
    return series


def _copies(window: Window, model: str, names: set[str] | None) -> list[Json]:
    times: dict[str, Histogram] = defaultdict(Histogram)
    for (owner, direction, tensor, bucket), count, total in window.totals.rows("copy_time"):
        if owner == model and (names is None or tensor in names):
            times[direction].add(bucket, count, total)
    copies: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for (owner, direction, _, tensor), count, size in window.totals.rows("copy"):
        if owner == model and (names is None or tensor in names):
            copies[direction][0] += count
            copies[direction][1] += size
    return [
        {
            "direction": direction,
            "count": number(count),
            "bytes": round(size),
            "measured": number(times[direction].count),
            "duration_ns": times[direction].percentiles(),
        }
        for direction, (count, size) in sorted(copies.items())
    ]
