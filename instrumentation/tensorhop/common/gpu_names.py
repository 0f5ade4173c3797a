"""Reads CUDA_VISIBLE_DEVICES."""

from __future__ import annotations

from tensorhop.common.wire import MAX_GPUS


def visible_gpus(listed: str | None) -> list[str]:
    """CUDA stops at the first entry that names no GPU, such as -1. With no list, it takes every GPU."""
    if listed is None:
        return [str(index) for index in range(MAX_GPUS)]
    names = []
    for entry in listed.split(",")[:MAX_GPUS]:
        name = entry.strip()
        if not (name.isdecimal() or name.startswith(("GPU-", "MIG-"))):
            break
        names.append(name.lstrip("0") or "0")
    return names
