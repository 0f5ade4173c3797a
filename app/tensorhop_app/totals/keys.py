"""Every total is a count and a sum under a key: its kind, and then its labels."""

from typing import Any

Key = tuple[Any, ...]
OTHER = "other"

MAX_KEYS = 200_000
# Past a limit, a new value is counted as OTHER. Tensors, lines and variants are limited for each model, shapes for
# each tensor.
LIMITS = {"model": 2000, "tensor": 200, "shape": 32, "line": 200, "variant": 200, "text": 200, "size": 1024}

# kind: (its labels), and in the comment what is counted and what is summed.
LABELS: dict[str, tuple[str, ...]] = {
    # From counters, and so exact.
    "requests": ("model",),  # requests, errors
    "faults": ("model",),
    "calls": ("model", "model"),
    "dropped": ("text",),  # spans
    "unattributed": ("fixed",),  # copies by direction, bytes
    # From Triton's statistics.
    "triton_requests": ("model",),  # requests, errors
    "triton_queue": ("model",),  # requests, ns
    "triton_batch": ("model", "size"),  # executions
    # From traces, weighted. The last label of a histogram is its bucket.
    "sampled": (),  # traces that stand for several requests
    "latency": ("model", "fixed"),  # spans, ns
    "own": ("model",),  # spans, ns outside BLS calls
    "batch": ("model", "size"),  # executions
    "tensor": ("model", "fixed", "tensor", "text", "shape", "fixed"),  # role, name, dtype, shape, device; bytes
    # source, target, ensemble, direction, name, dtype, shape, from device, to device; bytes
    "hop": ("model", "model", "model", "fixed", "tensor", "text", "shape", "fixed", "fixed"),
    "copy": ("model", "fixed", "fixed", "tensor"),  # direction, evidence, tensor; bytes
    "copy_time": ("model", "fixed", "tensor", "fixed"),  # direction, tensor, bucket; ns
    "trip": ("model", "fixed", "tensor", "model", "model"),  # cause, tensor, the edge's source and target; bytes
    "fallback": ("model",),
    "entry": ("model", "fixed"),  # whole requests, ns
    "entry_trips": ("model",),  # traces, round trips
    "entry_host_bytes": ("model",),  # copies of unknown size, bytes
    "entry_copy_time": ("model",),  # copies of unknown time, ns
    # model, rule, tensor, line, variant, measure, bucket
    "finding": ("model", "fixed", "tensor", "line", "variant", "fixed", "fixed"),
}


class KeyTable:
    """Numbers the keys, so that a period's totals are compact arrays. Every source shares one table."""

    def __init__(self) -> None:
        self.keys: list[Key] = []
        self.by_kind: dict[str, list[int]] = {kind: [] for kind in LABELS}
        self._numbers: dict[Key, int] = {}
        self._values: dict[tuple[Any, ...], set[Any]] = {}

    def number(self, key: Key) -> int:
        number = self._numbers.get(key)
        if number is None:
            key = self.fold(key)
            number = self._numbers.get(key)
        if number is None:
            number = self._numbers[key] = len(self.keys)
            self.keys.append(key)
            self.by_kind[key[0]].append(number)
        return number

    def fold(self, key: Key) -> Key:
        folded = [key[0]]
        model = tensor = None
        for label, value in zip(LABELS[key[0]], key[1:], strict=False):
            if label != "fixed" and value is not None:
                scope = (label,) if label in ("model", "text", "size") else (label, model, tensor)
                value = self._admit(scope, value)
            if label == "model" and model is None:
                model = value
            elif label == "tensor":
                tensor = value
            folded.append(value)
        return tuple(folded)

    def _admit(self, scope: tuple[Any, ...], value: Any) -> Any:
        # A full table still takes its models' exact counts, but no new detail.
        if len(self.keys) >= MAX_KEYS and scope[0] != "model":
            return OTHER
        known = self._values.setdefault(scope, set())
        if value not in known and len(known) >= LIMITS[scope[0]]:
            return OTHER
        known.add(value)
        return value
