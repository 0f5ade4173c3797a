"""What is known of where a span's uploads and outgoing tensors come from, in the form in which it is sent."""

from __future__ import annotations

from typing import Any, Dict

Fields = Dict[str, Any]


class Links:
    def __init__(self) -> None:
        # More fields for tensors and for reported notes, by their index. Copies take theirs directly.
        self.tensors: dict[int, Fields] = {}
        self.notes: dict[int, Fields] = {}
        self.cited: dict[str, tuple[str, str, Fields]] = {}

    def cite(self, field: str, key: str, value: Fields) -> str:
        self.cited[key] = field, key, value
        return key
