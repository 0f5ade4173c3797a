"""The tables, as the steps that lead from an empty file to today's version."""

import sqlite3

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
)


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
    with connection:
        connection.executescript(";".join(["BEGIN IMMEDIATE", *MIGRATIONS[version:], stamp, "COMMIT"]))
