"""What SQLite keeps beside totals and traces: the servers, their loads, and when findings were seen."""

import json
import sqlite3
import zlib
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from tensorhop_app.history.archive import Delivery, Servers, Sighting, SourceRow
from tensorhop_app.history.sqlite.connections import Connections, for_rows
from tensorhop_app.history.sqlite.totals_tables import as_json
from tensorhop_app.structs.loads import Load

MAX_SOURCES = 10_000
_BYTES_PER_ROW = 4096  # of the store's limit, for each load and each sighting
_DOCUMENTS_SHARE = 0.1
_OF_SERVERS = "(:servers IS NULL OR source IN (SELECT value FROM json_each(:servers)))"
_LOAD = "source, model, version, config, code, event, shift_s"


class FactTables:
    def __init__(self, connections: Connections) -> None:
        self._connections = connections

    def write(self, writer: sqlite3.Connection, delivery: Delivery) -> None:
        for_rows(
            writer,
            "INSERT OR REPLACE INTO sources (name, first_ns, last_ns, models, cited, summary) VALUES {}",
            [row[:6] for row in delivery.sources],
        )
        documents = [(number, zlib.compress(text, 1)) for number, text in delivery.documents.items()]
        for_rows(writer, "INSERT OR IGNORE INTO documents (number, body) VALUES {}", documents)
        for_rows(writer, f"INSERT OR IGNORE INTO loads (at_s, {_LOAD}) VALUES {{}}", delivery.loads)
        for_rows(
            writer,
            "INSERT INTO sightings (key_hash, source, first_s, last_s, examples) VALUES {}"
            " ON CONFLICT (key_hash, source) DO UPDATE SET first_s = min(first_s, excluded.first_s),"
            f" last_s = CASE WHEN last_s > {delivery.now_s:d} THEN excluded.last_s"
            " ELSE max(last_s, excluded.last_s) END, examples = excluded.examples",
            [(key, source, *seen[:2], json.dumps(seen.examples)) for source, key, seen in delivery.sightings],
        )

    def expire(self, before_s: int, max_bytes: int) -> None:
        rows = max_bytes // _BYTES_PER_ROW
        with self._connections.writing() as writer:
            _keep_latest(writer, "sightings", "last_s", before_s, rows)
            _keep_latest(writer, "loads", "at_s", 0, rows)
            # The load that a model still runs says what its next one changed.
            writer.execute(
                "DELETE FROM loads WHERE at_s < :before AND (source NOT IN (SELECT name FROM sources) OR EXISTS"
                " (SELECT 1 FROM loads AS next WHERE next.model = loads.model AND next.source = loads.source"
                " AND next.at_s > loads.at_s AND next.at_s < :before))",
                {"before": before_s},
            )
            sources = MAX_SOURCES
            while sources:
                _keep_latest(writer, "sources", "last_ns", before_s * 10**9, sources)
                writer.execute(
                    "DELETE FROM documents WHERE number NOT IN"
                    " (SELECT models FROM sources UNION SELECT cited FROM sources)"
                )
                if (
                    writer.execute("SELECT total(length(body)) FROM documents").fetchone()[0]
                    <= _DOCUMENTS_SHARE * max_bytes
                ):
                    break
                sources = writer.execute("SELECT count(*) * 9 / 10 FROM sources").fetchone()[0]

    def sources(self) -> list[SourceRow]:
        rows = self._rows("name, first_ns, last_ns, models, cited, CAST(summary AS TEXT)", "sources", {})
        return [
            SourceRow(name, first, last, models, cited, text.encode())
            for name, first, last, models, cited, text in rows
        ]

    def documents(self, numbers: Collection[int]) -> Mapping[int, bytes]:
        statement = "SELECT number, body FROM documents WHERE number IN (SELECT value FROM json_each(?))"
        with self._connections.reading() as reader:
            rows = reader.execute(statement, [json.dumps(list(numbers))]).fetchall()
        return {number: zlib.decompress(body) for number, body in rows}

    def sightings(self, servers: Servers) -> dict[int, Sighting]:
        # SQLite takes a plain column from the row that has the maximum, if that is the only such aggregate.
        latest = (
            f"SELECT key_hash, max(last_s) AS last_s, examples FROM sightings WHERE {_OF_SERVERS} GROUP BY key_hash"
        )
        first = f"(SELECT min(first_s) FROM sightings WHERE key_hash = latest.key_hash AND {_OF_SERVERS})"
        kept = (
            "(SELECT json_group_array(json(value)) FROM json_each(examples)"
            " WHERE json_extract(value, '$[1]') IN (SELECT id FROM traces))"
        )
        rows = self._rows(
            f"key_hash, {first}, last_s, json({kept})", f"({latest}) AS latest", {"servers": as_json(servers)}
        )
        return {key: Sighting(first_s, last_s, examples) for key, first_s, last_s, examples in rows}

    def loads(self, servers: Servers, models: Collection[str] | None, until_s: int, limit: int) -> list[Load]:
        of_models = "" if models is None else "AND model IN (SELECT value FROM json_each(:models))"
        latest = (
            f"(SELECT * FROM loads WHERE at_s < :until AND {_OF_SERVERS} {of_models} ORDER BY at_s DESC LIMIT :limit)"
        )
        values = {"servers": as_json(servers), "models": as_json(models), "until": until_s, "limit": limit}
        return [Load(*row) for row in self._rows(f"at_s, {_LOAD}", latest, values)]

    def first_loads(self, servers: Servers, until_s: int) -> list[Load]:
        first = (
            f"(SELECT min(at_s) AS at_s, {_LOAD} FROM loads WHERE at_s < :until AND {_OF_SERVERS}"
            " GROUP BY model, version, config, code, shift_s)"
        )
        return [
            Load(*row) for row in self._rows(f"at_s, {_LOAD}", first, {"servers": as_json(servers), "until": until_s})
        ]

    def _rows(self, columns: str, table: str, values: Mapping[str, object]) -> list[list[Any]]:
        """As one value: fetching gives up the GIL for each row, and a busy event loop is slow to hand it back."""
        with self._connections.reading() as reader:
            (text,) = reader.execute(f"SELECT json_group_array(json_array({columns})) FROM {table}", values).fetchone()
        rows: list[list[Any]] = msgspec.json.decode(text)
        return rows


def _keep_latest(writer: sqlite3.Connection, table: str, column: str, since: int, rows: int) -> None:
    surplus = f"SELECT rowid FROM {table} ORDER BY {column} DESC LIMIT -1 OFFSET ?"
    writer.execute(f"DELETE FROM {table} WHERE {column} < ? OR rowid IN ({surplus})", [since, rows])
