"""Exact changes to a config or to lines of code. The model's own process says which are safe; this joins them."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

from tensorhop_app.rules.base import Edit
from tensorhop_app.structs.wire import Splice

GPU_INPUTS = 'parameters { key: "FORCE_CPU_ONLY_INPUT_TENSORS" value: { string_value: "no" } }'


def in_config(model: str, after: str, before: str | None = None) -> Edit:
    return Edit(f"{model}/config.pbtxt", None, before, after)


def from_splices(changes: Iterable[tuple[Splice, ...] | None]) -> tuple[Edit, ...] | None:
    """None if one of the changes could not be given, or if two of them collide."""
    by_line: dict[tuple[str, int | None], set[Splice]] = defaultdict(set)
    for splices in changes:
        if splices is None:
            return None
        for splice in splices:
            by_line[splice.file, splice.line].add(splice)
    edits = []
    for (file, line), unordered in sorted(by_line.items(), key=lambda item: (item[0][0], not item[0][1], item[0][1])):
        ordered = sorted(unordered, key=lambda splice: (splice.start, splice.end, splice.text))
        if line is None:
            edits += [Edit(file, None, None, splice.text) for splice in ordered]
            continue
        if any(first.end > second.start or first.code != second.code for first, second in pairwise(ordered)):
            return None
        after = ordered[0].code
        for splice in reversed(ordered):
            after = after[: splice.start] + splice.text + after[splice.end :]
        edits.append(Edit(file, line, ordered[0].code, after))
    return tuple(edits)


def as_text(edits: tuple[Edit, ...]) -> str:
    parts = []
    for edit in edits:
        place = f"{edit.file}:{edit.line}" if edit.line else edit.file
        if edit.before is None:
            where = "the imports of " if edit.after.startswith("import ") else ""
            parts.append(f"Add to {where}{edit.file}:\n    {edit.after}")
        elif edit.after:
            parts.append(f"In {place}, replace\n    {edit.before}\nwith\n    {edit.after}")
        else:
            parts.append(f"In {place}, delete\n    {edit.before}")
    return "\n\n".join(parts)
