"""Traces in ClickHouse, as JSON that its own SQL can read."""

from collections.abc import Iterable
from typing import Any

import msgspec

from tensorhop_app.history.clickhouse.server import Server
from tensorhop_app.history.entry import ORDERS, Entry, int64
from tensorhop_app.structs import api
from tensorhop_app.structs.queries import TraceFilter

_LATEST_S = 2**32 - 1
_VERSION_OF_MODEL = "models[{model:String}] = {version:String}"
_FAILED_IN_MODEL = "(error OR has(JSONExtract(row, 'failed_models', 'Array(String)'), {model:String}))"


class TracesTable:
    def __init__(self, server: Server, max_age_s: int) -> None:
        self._server, self._max_age_s = server, max_age_s
        # Rows outlast their time until ClickHouse merges them.
        self._kept = f"FROM {server.database}.traces WHERE expires > now()"

    def write(self, entries: Iterable[Entry]) -> None:
        now_ns = self._server.now_ns()
        expires_s = min(now_ns // 10**9 + self._max_age_s, _LATEST_S)
        self._server.insert(
            "traces",
            [
                (e.id, *e.searchable, e.models, e.model_ns, e.row.decode(), e.document.decode(), now_ns, expires_s)
                for e in entries
            ],
        )

    def read(self, trace_id: str) -> bytes | None:
        statement = f"SELECT view {self._kept} AND id = {{id:String}} ORDER BY written_ns DESC LIMIT 1"
        return next(
            (text.encode() for (text,) in self._server.rows(statement, {"id": trace_id}, tuple[str]) if text), None
        )

    def oldest_ns(self) -> int | None:
        statement = f"SELECT received_ns {self._kept} ORDER BY received_ns LIMIT 1"
        return next((at_ns for (at_ns,) in self._server.rows(statement, {}, tuple[int])), None)

    def search(self, wanted: TraceFilter) -> list[api.TraceRow]:
        conditions = [self._kept]
        values: dict[str, Any] = {"limit": int64(max(wanted.limit, 0))}
        of_version = "has(mapValues(models), {version:String})" if wanted.model is None else _VERSION_OF_MODEL
        timed = "model_ns[{model:String}]" if wanted.times_model and wanted.model is not None else "duration_ns"
        for name, condition, value in (
            ("model", "mapContains(models, {model:String})", wanted.model),
            ("version", of_version, wanted.version),
            ("request_id", "request_id = {request_id:String}", wanted.request_id),
            ("prefix", "startsWith(request_id, {prefix:String})", wanted.request_id_prefix),
            ("round_trip", "round_trip = {round_trip:Bool}", wanted.round_trip),
            ("error", ("error" if wanted.model is None else _FAILED_IN_MODEL) + " = {error:Bool}", wanted.error),
            ("shortest", timed + " >= {shortest:Int64}", wanted.min_duration_ns),
            ("longest", timed + " <= {longest:Int64}", wanted.max_duration_ns),
            ("since", "received_ns >= {since:Int64}", wanted.since_ns),
            ("until", "received_ns <= {until:Int64}", wanted.until_ns),
            ("sources", "source IN {sources:Array(String)}", None if wanted.sources is None else list(wanted.sources)),
        ):
            if value is not None:
                conditions.append(condition)
                values[name] = int64(value) if type(value) is int else value
        column, falling = ORDERS[wanted.sort]
        if wanted.after is not None:
            beyond = "<" if falling else ">"
            conditions.append(
                f"{column} {beyond}= {{last:Int64}} AND ({column} != {{last:Int64}} OR id > {{id:String}})"
            )
            values |= {"last": int64(-wanted.after[0] if falling else wanted.after[0]), "id": wanted.after[1]}
        order = f"{column} {'DESC' if falling else 'ASC'}, id, written_ns DESC"
        statement = f"SELECT row {' AND '.join(conditions)} ORDER BY {order} LIMIT 1 BY id LIMIT {{limit:UInt64}}"
        return [
            msgspec.json.decode(row, type=api.TraceRow) for (row,) in self._server.rows(statement, values, tuple[str])
        ]
