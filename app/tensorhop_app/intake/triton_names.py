"""Which source a polled Triton is.

A mixin names its server host:port, as the server sees itself. A URL may reach it under other ones.
"""

import socket
from collections.abc import Iterable
from urllib.parse import urlsplit

from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.structs.wire import Snapshot
from tensorhop_app.witnesses.local_triton import LOOPBACK


def source_name(snapshot: Snapshot, live: Iterable[SourceRecord], only_triton: bool) -> str:
    url = snapshot.url
    parts = urlsplit(url)
    try:
        port = parts.port or 80
    except ValueError:
        return url
    own_name = f"{socket.gethostname() if parts.hostname in LOOPBACK else parts.hostname}:{port}"
    served = snapshot.models.keys()
    reporting = [source for source in live if source.reports]
    if any(source.name == own_name for source in reporting):
        return own_name
    unwatched = [source for source in reporting if _watched_at(source) in (None, url)]
    alike = [
        s for s in unwatched if _watched_at(s) or not served.isdisjoint(s.catalog.instrumented | s.tapped_models())
    ]
    same_port = [source for source in alike if source.name.endswith(f":{port}")]
    candidates = same_port or (alike if only_triton else [])
    return candidates[0].name if len(candidates) == 1 else own_name


def _watched_at(source: SourceRecord) -> str | None:
    return source.snapshot.url if source.snapshot and not source.snapshot.server else None
