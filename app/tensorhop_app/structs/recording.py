"""The lines of a recording. docs/formats.md describes them."""

import msgspec

from tensorhop_app.structs.cursor import Cursor
from tensorhop_app.structs.fields import Count
from tensorhop_app.structs.wire import Snapshot

FORMAT, VERSION = "tensorhop-recording", 2


class Header(msgspec.Struct):
    format: str
    version: int
    release: str = ""
    recorded_at: str | None = None
    # Where each process's counters stood, so that what came before the recording is not counted in it.
    cursors: dict[str, Cursor] = {}


class Event(msgspec.Struct, omit_defaults=True):
    at_ns: Count
    source: str = ""
    batch: msgspec.Raw = msgspec.Raw()
    snapshot: Snapshot | None = None
    incomplete: bool = False  # Whoever saved the recording did not hear from every server after its end.


INCOMPLETE = msgspec.json.encode(Event(0, incomplete=True)) + b"\n"
