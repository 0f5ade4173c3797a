"""A trace as it is kept: its tree, as JSON. It is built and analysed again when it is read.

Few traces are ever opened. Thousands of them as objects would also scatter the heap, which slows all of ingest.
"""

from msgspec import Raw, Struct, json
from msgspec.structs import replace

from tensorhop_app.analysis.builder import build_trace
from tensorhop_app.analysis.flows import follow_data
from tensorhop_app.analysis.tree import Tree
from tensorhop_app.history.finished import Finished
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.model.wire import Config, Process

_encode, _decode = json.Encoder().encode, json.Decoder(Tree).decode


class PackedTree(Struct, gc=False):
    """Its processes and configs stay objects, since many trees share them."""

    rest: Raw
    processes: dict[str, Process]
    configs: dict[str, Config]

    @classmethod
    def of(cls, tree: Tree) -> "PackedTree":
        return cls(Raw(_encode(replace(tree, processes={}, configs={}))), tree.processes, tree.configs)

    def unpacked(self) -> Tree:
        return replace(_decode(self.rest), processes=self.processes, configs=self.configs)


def analysed(tree: Tree, source: SourceRecord, received_ns: int) -> Finished:
    return Finished(source, follow_data(build_trace(tree), source.catalog), received_ns, [], False)
