"""The tables, as the steps that lead from an empty file to today's version."""

import functools
import sqlite3
import zlib

import msgspec

from tensorhop_app.history.entry import int64
from tensorhop_app.structs import api

APPLICATION_ID = int.from_bytes(b"thop", "big")

# Step N leads from version N to N + 1. A released step never changes: append a new one.
MIGRATIONS: tuple[str, ...] = (
    """
    CREATE TABLE traces (
        seq INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        stored_ns INTEGER NOT NULL,
        pinned INTEGER NOT NULL,
        received_ns INTEGER NOT NULL,
        source TEXT,
        request_id TEXT,
        duration_ns INTEGER,
        round_trip INTEGER NOT NULL,
        error INTEGER NOT NULL,
        row BLOB NOT NULL,
        view BLOB NOT NULL
    );
    CREATE INDEX traces_by_age ON traces (pinned, stored_ns);

    -- Each of these holds every column that a search may still filter on, so a miss never reads a trace.
    CREATE INDEX traces_by_time ON traces (received_ns, source, duration_ns, round_trip, error);
    CREATE INDEX traces_by_request ON traces (request_id, received_ns, source, duration_ns, round_trip, error);
    CREATE INDEX traces_with_error ON traces (received_ns, source, duration_ns, round_trip, error) WHERE error = 1;
    CREATE INDEX traces_with_round_trip ON traces (received_ns, source, duration_ns, round_trip, error)
        WHERE round_trip = 1;
    CREATE TABLE trace_models (
        model TEXT NOT NULL,
        seq INTEGER NOT NULL,
        received_ns INTEGER NOT NULL,
        source TEXT,
        request_id TEXT,
        duration_ns INTEGER,
        round_trip INTEGER NOT NULL,
        error INTEGER NOT NULL,
        PRIMARY KEY (model, received_ns, seq)
    ) WITHOUT ROWID;
    CREATE INDEX trace_models_by_trace ON trace_models (seq);
    CREATE TRIGGER forget_models AFTER DELETE ON traces BEGIN
        DELETE FROM trace_models WHERE seq = old.seq;
    END;

    CREATE TABLE cursors (process_id TEXT PRIMARY KEY, stored_ns INTEGER NOT NULL, state BLOB NOT NULL);
    CREATE INDEX cursors_by_age ON cursors (stored_ns);
    """,
    """
    ALTER TABLE trace_models ADD COLUMN version TEXT NOT NULL DEFAULT '';
    ALTER TABLE trace_models ADD COLUMN model_ns INTEGER NOT NULL DEFAULT 0;
    UPDATE trace_models SET (version, model_ns) =
        (SELECT version_in(view, model), time_in(view, model) FROM traces WHERE traces.seq = trace_models.seq);

    CREATE TABLE keys (number INTEGER PRIMARY KEY, used_day INTEGER NOT NULL, text TEXT NOT NULL);
    CREATE TABLE periods (
        id INTEGER PRIMARY KEY,
        source TEXT NOT NULL,
        length_s INTEGER NOT NULL,
        start_s INTEGER NOT NULL,
        rolled INTEGER NOT NULL,
        bytes INTEGER NOT NULL
    );
    CREATE INDEX periods_by_time ON periods (length_s, start_s, source, rolled);
    CREATE INDEX periods_to_roll ON periods (start_s, length_s, source) WHERE rolled = 0;
    -- Apart, so that marking a period as rolled does not write its cells again.
    CREATE TABLE period_cells (id INTEGER PRIMARY KEY, cells BLOB NOT NULL);
    CREATE TABLE tiers (
        length_s INTEGER PRIMARY KEY,
        since_s INTEGER NOT NULL DEFAULT 0,
        bytes INTEGER NOT NULL DEFAULT 0
    );
    INSERT INTO tiers (length_s) VALUES (1), (10), (60), (600), (3600), (86400);
    CREATE TRIGGER count_period AFTER INSERT ON periods BEGIN
        UPDATE tiers SET bytes = bytes + new.bytes WHERE length_s = new.length_s;
    END;
    CREATE TRIGGER forget_period AFTER DELETE ON periods BEGIN
        UPDATE tiers SET bytes = bytes - old.bytes WHERE length_s = old.length_s;
        DELETE FROM period_cells WHERE id = old.id;
    END;
    CREATE TABLE delivered (number INTEGER NOT NULL);
    INSERT INTO delivered VALUES (0);

    CREATE TABLE sources (
        name TEXT NOT NULL,
        first_ns INTEGER NOT NULL,
        last_ns INTEGER NOT NULL,
        models INTEGER NOT NULL,
        cited INTEGER NOT NULL,
        summary BLOB NOT NULL,
        PRIMARY KEY (name, first_ns)
    );
    CREATE TABLE documents (number INTEGER PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE loads (
        at_s INTEGER NOT NULL,
        source TEXT NOT NULL,
        model TEXT NOT NULL,
        version TEXT NOT NULL,
        config TEXT NOT NULL,
        code TEXT NOT NULL,
        event TEXT NOT NULL,
        shift_s INTEGER NOT NULL,
        UNIQUE (model, version, config, code, shift_s, at_s, source, event)
    );
    CREATE INDEX loads_by_time ON loads (at_s);
    CREATE INDEX loads_by_place ON loads (model, source, at_s);
    CREATE TABLE sightings (
        key_hash INTEGER NOT NULL,
        source TEXT NOT NULL,
        first_s INTEGER NOT NULL,
        last_s INTEGER NOT NULL,
        examples TEXT NOT NULL,
        PRIMARY KEY (key_hash, source)
    );
    """,
    """
    CREATE TABLE clock (seen_s INTEGER NOT NULL, leaps TEXT NOT NULL);
    INSERT INTO clock SELECT coalesce(max(at_ns), 0) / 1000000000, '[]'
        FROM (SELECT max(stored_ns) AS at_ns FROM traces UNION ALL SELECT max(last_ns) FROM sources);
    """,
)


@functools.lru_cache(maxsize=1)
def _models_in(view: bytes) -> tuple[dict[str, str], dict[str, int]]:
    """Their versions and times. A trace that cannot be read must not keep the others from being migrated."""
    try:
        trace = msgspec.json.decode(zlib.decompress(view), type=api.Trace)
    except (zlib.error, msgspec.DecodeError, UnicodeError):
        return {}, {}
    spans = [(span.model, span.duration_ns) for span in trace.spans]
    calls = [(call.model, call.duration_ns or 0) for span in trace.spans for call in span.calls]
    # A model's longest span, or if it has none the longest call to it or the whole request.
    times = (*sorted([*calls, (trace.model, trace.duration_ns)]), *sorted(spans))
    return {span.model: span.version for span in trace.spans}, {model: int64(ns) for model, ns in times}


class NewerSchema(Exception):
    def __init__(self, found: int) -> None:
        super().__init__(f"has store version {found}, and this tensorhop reads up to version {len(MIGRATIONS)}")


def stored_version(connection: sqlite3.Connection) -> int:
    """Writes nothing, so a file that is refused stays as it was."""
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    ours = connection.execute("PRAGMA application_id").fetchone()[0] == APPLICATION_ID
    if not ours and (version or connection.execute("SELECT 1 FROM sqlite_master").fetchone()):
        raise sqlite3.DatabaseError("it is another program's database")
    if version > len(MIGRATIONS):
        raise NewerSchema(version)
    return version


def migrate(connection: sqlite3.Connection, version: int) -> None:
    """All steps or none, so that the version which wrote the file can still open it after a failure."""
    if version == len(MIGRATIONS):
        return
    stamp = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {len(MIGRATIONS)}"
    connection.create_function("version_in", 2, lambda view, model: _models_in(view)[0].get(model, ""))
    connection.create_function("time_in", 2, lambda view, model: _models_in(view)[1].get(model, 0))
    with connection:
        connection.executescript(";".join(["BEGIN IMMEDIATE", *MIGRATIONS[version:], stamp, "COMMIT"]))
