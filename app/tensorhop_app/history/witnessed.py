"""A trace as it is stored: what was sent, with all that it needs of its source's catalog."""

from typing import Literal

import msgspec
from msgspec import Struct

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.history.finished import Finished
from tensorhop_app.history.one_request import Cited, cited_by, configs_of
from tensorhop_app.history.packed import Packed, analysed
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.model import api


class Witnessed(Struct):
    form: Literal[2]
    source: str
    received_ns: int
    trace: Packed
    cited: Cited


class _Form(Struct):
    form: int = 1


def witnessed(finished: Finished, packed: Packed) -> Witnessed:
    trace, catalog = finished.trace, finished.source.catalog
    cited = cited_by([node.span for node in trace.observed], catalog)
    packed = Packed(packed.request, packed.processes, configs_of(trace, catalog))
    return Witnessed(2, finished.source.name, finished.received_ns, packed, cited)


def read_stored(document: bytes) -> Finished | api.Trace | None:
    """A store of version 1 holds only the API's answer. None for a form that this release does not know."""
    try:
        if msgspec.json.decode(document, type=_Form).form == 1:
            return msgspec.json.decode(document, type=api.Trace)
        stored = msgspec.json.decode(document, type=Witnessed)
        cited = stored.cited
        catalog = Catalog(stored.trace.configs, code=cited.code, ways=cited.ways, rewrites=cited.rewrites)
        return analysed(stored.trace, SourceRecord(stored.source, "live", catalog=catalog), stored.received_ns)
    except msgspec.DecodeError:
        return None
