"""What ClickHouse keeps beside totals and traces: servers, their loads and cursors, and when findings were seen."""

import base64
from collections.abc import Collection, Mapping

import msgspec

from tensorhop_app.history.archive import Delivery, Servers, Sighting, SourceRow
from tensorhop_app.history.clickhouse.server import Server, Value
from tensorhop_app.structs.loads import Load
from tensorhop_app.totals.tiers import DAY_S

MAX_SOURCES = 10_000
# A model can run for months, and its next revision is compared with that load.
_LOADS_KEPT_S = 400 * DAY_S
# As long as a service itself lists a silent server's instances.
_STATE_KEPT_NS = 3600 * 10**9
_OF_SERVERS = "({all:Bool} OR source IN {servers:Array(String)})"
_LOAD = "at_s, source, model, version, config, code, event, shift_s"
_REVISION = "model, version, config, code, shift_s"


def _of(servers: Servers) -> dict[str, Value]:
    return {"all": servers is None, "servers": list(servers or ())}


class FactTables:
    def __init__(self, server: Server) -> None:
        self._server, self._in = server, server.database

    def write(self, delivery: Delivery, expires_s: int) -> None:
        insert = self._server.insert
        now_ns = self._server.now_ns() if delivery.sightings or delivery.cursors else 0
        insert("documents", [(number, text.decode(), expires_s) for number, text in delivery.documents.items()])
        insert("sources", [(*row[:5], row.summary.decode(), row.state, expires_s) for row in delivery.sources])
        insert("loads", [(*load, max(expires_s, delivery.now_s + _LOADS_KEPT_S)) for load in delivery.loads])
        insert(
            "sightings",
            [
                (key, source, seen.first_s, seen.last_s, msgspec.json.encode(seen.examples).decode(), now_ns, expires_s)
                for source, key, seen in delivery.sightings
            ],
        )
        # A cursor that expired on arrival, from a service whose clock is behind, would leave an older one in force.
        until_s = max(expires_s, now_ns // 10**9 + DAY_S)
        insert("cursors", [(process, state.decode(), now_ns, until_s) for process, state in delivery.cursors.items()])

    def cursor(self, process_id: str) -> bytes | None:
        statement = (
            f"SELECT state FROM {self._in}.cursors WHERE process_id = {{id:String}} ORDER BY written_ns DESC LIMIT 1"
        )
        return next((state.encode() for (state,) in self._server.rows(statement, {"id": process_id}, tuple[str])), None)

    def sources(self, with_states: bool, since_s: int, now_s: int) -> list[SourceRow]:
        state = "if(last_ns > {recent:Int64}, state, '')" if with_states else "''"
        rows = self._server.rows(
            f"SELECT name, first_ns, last_ns, models, cited, if(last_ns > {{recent:Int64}}, summary, '{{}}'), {state}"
            f" FROM {self._in}.sources FINAL WHERE last_ns >= {{since:Int64}}"
            f" ORDER BY last_ns DESC LIMIT {MAX_SOURCES}",
            {"recent": now_s * 10**9 - _STATE_KEPT_NS, "since": since_s * 10**9},
            tuple[str, int, int, int, int, str, str],
        )
        return [SourceRow(*row[:5], row[5].encode(), base64.b64decode(row[6])) for row in rows]

    def documents(self, numbers: Collection[int]) -> Mapping[int, bytes]:
        statement = (
            f"SELECT number, body FROM {self._in}.documents WHERE number IN {{numbers:Array(UInt64)}} LIMIT 1 BY number"
        )
        rows = self._server.rows(statement, {"numbers": list(numbers)}, tuple[int, str])
        return {number: body.encode() for number, body in rows}

    def sightings(self, servers: Servers, examples_since_ns: int, until_s: int) -> dict[int, Sighting]:
        rows = self._server.rows(
            "SELECT key, min(first_s), max(last_s), argMax(examples, (last_s, written_ns))"
            f" FROM {self._in}.sightings WHERE {_OF_SERVERS} AND last_s < {{until:Int64}} GROUP BY key",
            _of(servers) | {"until": until_s},
            tuple[int, int, int, str],
        )
        decode = msgspec.json.Decoder(list[tuple[int, str]]).decode
        return {
            key: Sighting(first_s, last_s, [example for example in decode(examples) if example[0] >= examples_since_ns])
            for key, first_s, last_s, examples in rows
        }

    def loads(self, servers: Servers, models: Collection[str] | None, until_s: int, limit: int) -> list[Load]:
        of_models = "" if models is None else "AND model IN {models:Array(String)}"
        return self._server.rows(
            f"SELECT {_LOAD} FROM {self._in}.loads WHERE at_s < {{until:Int64}} AND {_OF_SERVERS} {of_models}"
            " ORDER BY at_s DESC, source DESC, model DESC LIMIT {limit:UInt32}",
            _of(servers) | {"models": list(models or ()), "until": until_s, "limit": limit},
            Load,
        )

    def first_loads(self, servers: Servers, until_s: int) -> list[Load]:
        # This is the table's own order, so nothing is sorted.
        return self._server.rows(
            f"SELECT {_LOAD} FROM {self._in}.loads WHERE at_s < {{until:Int64}} AND {_OF_SERVERS}"
            f" ORDER BY {_REVISION}, at_s, source, event LIMIT 1 BY {_REVISION}",
            _of(servers) | {"until": until_s},
            Load,
        )
