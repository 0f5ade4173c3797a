"""A trace as it is stored: its tree, with all that it needs of its source's catalog."""

from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.tree import Tree
from tensorhop_app.history.finished import FinishedTrace, analysed
from tensorhop_app.history.form_2 import tree_of_form_2
from tensorhop_app.history.kept_trace import KeptTrace
from tensorhop_app.history.one_request import Cited, cited_by, configs_of
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.structs import api
from tensorhop_app.structs.wire import Config, Process


class _Versioned(Struct):
    form: int = 1


class _Context(Struct):
    """What forms 2 and 3 have in common."""

    form: Literal[2, 3]
    source: str
    received_ns: int
    cited: Cited


class StoredTrace(_Context):
    tree: msgspec.Raw  # without the next two
    processes: dict[str, Process]
    configs: dict[str, Config]


def stored_trace(finished: FinishedTrace, kept: KeptTrace) -> StoredTrace:
    trace, source = finished.trace, finished.source
    cited = cited_by([node.span for node in trace.observed], source.catalog)
    configs = configs_of(trace, source.catalog)
    return StoredTrace(3, source.name, finished.received_ns, cited, kept.packed_tree, kept.processes, configs)


def read_stored(document: bytes) -> FinishedTrace | api.Trace | None:
    """Form 1 is only the API's answer. Returns None for a form that this release does not know."""
    decode = msgspec.json.decode
    try:
        form = decode(document, type=_Versioned).form
        if form == 1:
            return decode(document, type=api.Trace)
        if form == 2:
            stored, tree = decode(document, type=_Context), tree_of_form_2(document)
        else:
            stored = whole = decode(document, type=StoredTrace)
            tree = replace(decode(whole.tree, type=Tree), processes=whole.processes, configs=whole.configs)
    except msgspec.DecodeError:
        return None
    cited = stored.cited
    catalog = Catalog(tree.configs, code=cited.code, ways=cited.ways, rewrites=cited.rewrites)
    return analysed(tree, SourceRecord(stored.source, "live", catalog=catalog), stored.received_ns)
