"""A server's record as a store keeps it. What replicas have in common is kept once, as documents."""

import threading
import zlib
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import msgspec
from msgspec import Struct

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.history.archive import Archive, SourceRow
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.structs.wire import Config, ProbeState, Rewrite, Way
from tensorhop_app.totals.key_text import text_hash
from tensorhop_app.witnesses.health import Health
from tensorhop_app.witnesses.processes import ProcessState
from tensorhop_app.witnesses.tap_state import TapState

# Of JSON. A read uses no more than this, from the servers that were heard last.
MAX_DOCUMENT_BYTES = 8 * 2**20
_DOCUMENTS_AT_ONCE = 32

_encode = msgspec.json.Encoder(order="deterministic").encode
_NO_CONFIG = Config()
_T = TypeVar("_T")


class _Models(Struct):
    configs: dict[str, Config] = {}
    instrumented: set[str] = set()
    present: frozenset[str] = frozenset()


class _Cited(Struct):
    code: dict[str, str] = {}
    ways: dict[str, Way] = {}
    rewrites: dict[str, Rewrite] = {}


class _Summary(Struct, omit_defaults=True):
    gpu: str | None = None
    tap: TapState | None = None
    tapped: bool | None = None
    health: Health = Health()


class _State(Struct):
    processes: list[ProcessState] = []
    served: frozenset[str] = frozenset()
    server_probe: ProbeState | None = None
    server_lost_copies: int = 0
    unattributed: tuple[float, float] = (0, 0)


def row_of(source: SourceRecord, with_state: bool) -> tuple[SourceRow, dict[int, bytes]]:
    """With its documents, by their numbers."""
    catalog = source.catalog
    models = _encode(_Models(catalog.configs, catalog.instrumented, frozenset(source.present_models())))
    cited = _encode(_Cited(catalog.code, catalog.ways, catalog.rewrites))
    numbers = [text_hash(text.decode()) for text in (models, cited)]
    summary = _encode(_Summary(source.gpu, source.tap if with_state else None, source.is_tapped, source.health))
    state = zlib.compress(_encode(_state_of(source)), 1) if with_state else b""
    row = SourceRow(source.name, source.first_ns, source.last_ns, numbers[0], numbers[1], summary, state)
    return row, dict(zip(numbers, (models, cited), strict=True))


def _state_of(source: SourceRecord) -> _State:
    processes = [
        replace(state, process=msgspec.structs.replace(state.process, config=_NO_CONFIG))
        for state in source.processes.values()
    ]
    served = frozenset(source.served_models())
    return _State(processes, served, source.server_probe, source.server_lost_copies, source.unattributed)


def _decoded(text: bytes, kind: type[_T]) -> _T:
    """What another release wrote in a form that this one cannot read costs only its own details."""
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError:
        return kind()


class SourceReader:
    """Turns rows into records, and remembers the documents that it has read."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._lock = threading.Lock()
        self._known: OrderedDict[int, tuple[Catalog, frozenset[str], int]] = OrderedDict()

    def records(self, rows: Sequence[SourceRow]) -> list[SourceRecord]:
        with self._lock:
            documents = self._documents(rows)
        nothing = (Catalog(), frozenset[str](), 0)
        catalogs: dict[tuple[int, int], Catalog] = {}
        records = []
        for row in rows:
            (models, present, _), cited = documents.get(row.models, nothing), documents.get(row.cited, nothing)[0]
            if (row.models, row.cited) not in catalogs:
                whole = replace(models, code=cited.code, ways=cited.ways, rewrites=cited.rewrites)
                catalogs[row.models, row.cited] = whole
            summary = _decoded(row.summary, _Summary)
            record = SourceRecord(row.name, "live", summary.gpu, None, row.first_ns, row.last_ns)
            record.catalog, record.tap, record.stored_present = catalogs[row.models, row.cited], summary.tap, present
            record.stored_tapped, record.health = summary.tapped, summary.health
            if row.state:
                state = _decoded(zlib.decompress(row.state), _State)
                record.processes = {process.process.id: process for process in state.processes}
                record.server_probe, record.server_lost_copies = state.server_probe, state.server_lost_copies
                record.stored_served, record.unattributed = state.served, state.unattributed
            records.append(record)
        return records

    def _documents(self, rows: Sequence[SourceRow]) -> dict[int, tuple[Catalog, frozenset[str], int]]:
        latest_first = sorted(rows, key=lambda row: -row.last_ns)
        wanted = {row.models: True for row in latest_first} | {row.cited: False for row in latest_first}
        numbers, found, size = list(wanted), {}, 0
        for start in range(0, len(numbers), _DOCUMENTS_AT_ONCE):
            some = numbers[start : start + _DOCUMENTS_AT_ONCE]
            missing = [number for number in some if number not in self._known]
            for number, text in self._archive.documents(missing).items() if missing else ():
                self._known[number] = (*_read(text, wanted[number]), len(text))
            for number in filter(self._known.__contains__, some):
                self._known.move_to_end(number)
                found[number] = self._known[number]
                size += found[number][2]
            if size > MAX_DOCUMENT_BYTES:
                break
        surplus = sum(known[2] for known in self._known.values()) - max(size, MAX_DOCUMENT_BYTES)
        while surplus > 0:
            surplus -= self._known.popitem(last=False)[1][2]
        return found


def _read(text: bytes, of_models: bool) -> tuple[Catalog, frozenset[str]]:
    if not of_models:
        cited = _decoded(text, _Cited)
        return Catalog(code=cited.code, ways=cited.ways, rewrites=cited.rewrites), frozenset()
    models = _decoded(text, _Models)
    catalog = Catalog(models.configs, models.instrumented)
    catalog.index_ensembles()
    return catalog, models.present
