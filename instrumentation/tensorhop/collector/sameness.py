"""Decides which incoming tensor an outgoing one is. Only the answer leaves the host."""

from __future__ import annotations

from tensorhop.common.facts import Mark

_MAX_MARKS = 8000
_SEVERAL = -1


class Sameness:
    """Of one span. Its answers are indexes of that span's tensors."""

    def __init__(self) -> None:
        self._by_memory: dict[tuple[int, int, int], int] = {}
        self._by_content: dict[tuple[int, int], int] = {}
        self._latest: dict[tuple[int, int], int] = {}  # with that content
        self._inputs: set[int] = set()  # Their memory is theirs for the whole request.
        self._sizes: set[int] = set()
        self._knows_all = True

    def came_in(self, index: int, size: int, mark: Mark | None, is_input: bool) -> None:
        if mark is None or len(self._by_memory) >= _MAX_MARKS:
            self._knows_all = False
            return
        address, digest, _ = mark
        self._sizes.add(size)
        self._by_memory[size, digest, address] = self._latest[size, digest] = index
        if is_input:
            self._inputs.add(index)
        if self._by_content.setdefault((size, digest), index) != index:
            self._by_content[size, digest] = _SEVERAL

    def of_outgoing(self, size: int, mark: Mark | None) -> tuple[int | None, bool]:
        """The tensor that it is, and whether it is none of those that are as large. With neither, it is not known.

        Memory can be changed in place, or freed and used again, so on the host the content must agree too. Content
        alone says nothing if it is as common as zeros are, or if several tensors have it.
        """
        if mark is None:
            return None, False
        address, digest, is_varied = mark
        same, alike = self._by_memory.get((size, digest, address)), self._by_content.get((size, digest))
        # The copy of a later tensor with that content may have been given this one's freed memory.
        if digest and same not in self._inputs and same != self._latest.get((size, digest)):
            same = None
        if same is None and is_varied and alike != _SEVERAL:
            same = alike
        return same, alike is None and self._knows_all and size in self._sizes
