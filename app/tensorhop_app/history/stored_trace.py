"""A trace as it is stored: its tree, with all that it needs of its source's catalog."""

from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.history.finished import Finished
from tensorhop_app.history.form_2 import tree_of_form_2
from tensorhop_app.history.one_request import Cited, cited_by, configs_of
from tensorhop_app.history.packed import PackedTree, analysed
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.model import api


class StoredTrace(Struct):
    form: Literal[2, 3]
    source: str
    received_ns: int
    trace: msgspec.Raw  # a `PackedTree` in form 3
    cited: Cited


class _Form(Struct):
    form: int = 1


def stored_trace(finished: Finished, packed: PackedTree) -> StoredTrace:
    trace, catalog = finished.trace, finished.source.catalog
    cited = cited_by([node.span for node in trace.observed], catalog)
    tree = msgspec.Raw(msgspec.json.encode(replace(packed, configs=configs_of(trace, catalog))))
    return StoredTrace(3, finished.source.name, finished.received_ns, tree, cited)


def read_stored(document: bytes) -> Finished | api.Trace | None:
    """Form 1 is only the API's answer. None for a form that this release does not know."""
    try:
        if msgspec.json.decode(document, type=_Form).form == 1:
            return msgspec.json.decode(document, type=api.Trace)
        stored = msgspec.json.decode(document, type=StoredTrace)
        if stored.form == 2:
            tree = tree_of_form_2(stored.trace)
        else:
            tree = msgspec.json.decode(stored.trace, type=PackedTree).unpacked()
    except msgspec.DecodeError:
        return None
    cited = stored.cited
    catalog = Catalog(tree.configs, code=cited.code, ways=cited.ways, rewrites=cited.rewrites)
    return analysed(tree, SourceRecord(stored.source, "live", catalog=catalog), stored.received_ns)
