"""The tables. Every one but `totals` replaces a row with a later one of the same key, so writing twice does no harm."""

from typing import NamedTuple

VERSION = 1
# ClickHouse remembers the tokens of so many inserts. A hundred services make as many in 80 minutes.
_TOKENS = 100_000


class _Table(NamedTuple):
    columns: str
    order: str
    engine: str = "ReplacingMergeTree"
    arguments: str = ""
    partition: str = ""


TABLES = {
    # A cell is added to a period of each length, once under its server and once under 0, which is the whole fleet.
    # Names are hashes here, and `keys` says what each counts. An insert has one `day`, so it lands whole.
    "totals": _Table(
        "source UInt64, length_s UInt32, start_s UInt32, kind UInt64, model UInt64, key UInt64, version UInt64,"
        " count Float64, total Float64, day Date",
        "source, length_s, start_s, kind, model, key, version",
        "SummingMergeTree",
        "(count, total)",
        "day",
    ),
    "keys": _Table("key UInt64, text String", "key", arguments="expires"),
    "sources": _Table(
        "name String, first_ns Int64, last_ns Int64, models UInt64, cited UInt64, summary String, state String",
        "name, first_ns",
        arguments="last_ns",
    ),
    "documents": _Table("number UInt64, body String CODEC(ZSTD)", "number", arguments="expires"),
    "loads": _Table(
        "at_s Int64, source String, model String, version String, config String, code String, event String,"
        " shift_s Int64",
        "model, version, config, code, shift_s, at_s, source, event",
    ),
    "sightings": _Table(
        "key UInt64, source String, first_s Int64, last_s Int64, examples String, written_ns Int64",
        "key, source, first_s",
        arguments="written_ns",
    ),
    "cursors": _Table("process_id String, state String, written_ns Int64", "process_id", arguments="written_ns"),
    "traces": _Table(
        "id String, received_ns Int64, source String, request_id String, duration_ns Int64, round_trip Bool,"
        " error Bool, models Map(String, String), model_ns Map(String, Int64), row String CODEC(ZSTD),"
        " view String CODEC(ZSTD), written_ns Int64",
        "received_ns, id",
        arguments="written_ns",
        partition="toDate(expires)",
    ),
}
_INDEXES = {"traces": ", INDEX by_id id TYPE bloom_filter(0.001) GRANULARITY 1"}


def statements(database: str, cluster: bool = False) -> list[str]:
    """`database` is quoted already. On a cluster, every server holds all of it."""
    where = " ON CLUSTER '{cluster}'" * cluster

    def engine(name: str, arguments: str) -> str:
        replica = ["'/clickhouse/tables/{database}/{table}'", "'{replica}'"] * cluster
        return f"{'Replicated' * cluster}{name}({', '.join(filter(None, [*replica, arguments]))})"

    made = [f"CREATE DATABASE IF NOT EXISTS {database}{where}"]
    for name, table in TABLES.items():
        settings = ["index_granularity = 2048"]
        if name == "totals" and cluster:
            settings += [
                f"replicated_deduplication_window = {_TOKENS}",
                "replicated_deduplication_window_seconds = 7200",
            ]
        elif name == "totals":
            settings += [f"non_replicated_deduplication_window = {_TOKENS}"]
        columns = f"{table.columns}, expires DateTime{_INDEXES.get(name, '')}"
        lines = [
            f"CREATE TABLE IF NOT EXISTS {database}.{name}{where}",
            f"({columns})",
            f"ENGINE = {engine(table.engine, table.arguments)}",
            table.partition and f"PARTITION BY {table.partition}",
            f"ORDER BY ({table.order})",
            "TTL expires",
            f"SETTINGS {', '.join(settings)}",
        ]
        made.append("\n".join(filter(None, lines)))
    # Last, since it says that the rest is there.
    return [*made, f"CREATE VIEW IF NOT EXISTS {database}.schema_version{where} AS SELECT {VERSION} AS version"]
