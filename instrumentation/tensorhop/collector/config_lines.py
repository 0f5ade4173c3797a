"""Where a model's config.pbtxt sets the few fields that advice may change. Nothing else of the file leaves the host."""

from __future__ import annotations

import contextlib
import re
from typing import Any

from tensorhop.common import pbtxt
from tensorhop.common.server import Server

_WANTED = re.compile(
    r"instance_group\.(count|kind)|response_cache\.enable|.*\.max_(queue_delay|sequence_idle)_microseconds"
    r"|.*\.max_candidate_sequences"
)


def config_lines(server: Server, model: str, loaded: dict[str, Any]) -> dict[str, tuple[int, str]] | None:
    """Each field's line and text. The text is empty where replacing it in that line would change something else too.

    None if the file is out of reach, or is not what the server has loaded.
    """
    path, text = server.config_path(model), None
    with contextlib.suppress(OSError), open(path or "", "rb") as file:
        text = file.read()
    if text is None or any(word.startswith("--model-config") for word in server.command):
        return None
    groups = pbtxt.messages(pbtxt.parse(text), "instance_group")
    counts = [str(pbtxt.last(group, "count")) for group in groups]
    if all(map(str.isdecimal, counts)) and sum(map(int, counts)) not in (0, loaded["instances"]):
        return None
    lines, found = text.split(b"\n"), {"instance_group": (0, "")} if groups else {}
    for field, start, end in pbtxt.scalars(text):
        if _WANTED.fullmatch(field):
            name = field.rpartition(".")[2]
            line, written = text.count(b"\n", 0, start), text[start:end]
            is_plain = lines[line].count(written) == 1 and name not in found and len(written) < 300
            is_plain &= len(groups) == 1 or not field.startswith("instance_group")
            found[name] = line + 1, written.decode(errors="replace") if is_plain else ""
    return found
