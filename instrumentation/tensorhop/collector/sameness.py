"""Decides which incoming tensor an outgoing one is. Only the answer leaves the host."""

from __future__ import annotations

from typing import Hashable, NamedTuple, Optional, Tuple

from tensorhop.common.facts import Mark

_MAX_MARKS = 8000
_SEVERAL = -1
# A size, the hash of the samples, and that of the rest. With None it stands for all that have those samples.
_Content = Tuple[int, int, Optional[int]]


class Verdict(NamedTuple):
    """With none of these, it is not known."""

    same_as: int | None = None
    by_samples: bool = False  # so a change to few elements would not show
    is_new: bool = False  # It is none of the incoming tensors that are as large.


class Sameness:
    """Of one span. Its answers are indexes of that span's tensors.

    `edited` is shared by a stub's spans. It has the ways out on which a change was found that samples do not show.
    """

    def __init__(self, edited: set[Hashable]) -> None:
        self._edited = edited
        self._by_memory: dict[tuple[_Content, int], int] = {}
        self._by_content: dict[_Content, int] = {}
        self._only_sampled: set[_Content] = set()
        self._sizes: set[int] = set()
        self._knows_all = True

    def came_in(self, index: int, size: int, mark: Mark | None) -> None:
        if mark is None or len(self._by_memory) >= 2 * _MAX_MARKS:
            self._knows_all = False
            return
        address, digest, _, rest = mark
        self._sizes.add(size)
        if rest is None:
            self._only_sampled.add((size, digest, None))
        for content in (size, digest, None), (size, digest, rest):
            self._by_memory[content, address] = index
            if self._by_content.setdefault(content, index) != index:
                self._by_content[content] = _SEVERAL

    def of_outgoing(self, size: int, mark: Mark | None, way_out: Hashable) -> Verdict:
        """Memory can be changed in place, so on the host the content must agree too.

        Content alone says nothing if it is as common as zeros are, or if several tensors have it.
        """
        if mark is None:
            return Verdict()
        address, digest, is_varied, rest = mark
        samples = size, digest, None
        content = samples if samples in self._only_sampled else (size, digest, rest)
        same, alike = self._by_memory.get((content, address)), self._by_content.get(content)
        if alike is None:
            if samples in self._by_content and len(self._edited) < _MAX_MARKS:
                self._edited.add(way_out)
            return Verdict(is_new=self._knows_all and size in self._sizes)
        if same is None and is_varied and alike != _SEVERAL:
            same = alike
        if same is None or (content == samples and way_out in self._edited):
            return Verdict()
        return Verdict(same, by_samples=content == samples)
