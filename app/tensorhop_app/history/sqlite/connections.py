"""One SQLite file's connections: one that writes and one that reads."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from pathlib import Path

from tensorhop_app.history.sqlite import schema

_MAX_VARIABLES = 999


class Connections:
    def __init__(self, path: Path | None) -> None:
        self.write_lock = threading.Lock()
        with ExitStack() as connections:
            self.writer = connections.enter_context(closing(_connect(path)))
            _prepare(self.writer)
            if path is None:
                # A database in memory has only one connection, so its reader and writer take turns.
                self._reader, self._read_lock = self.writer, self.write_lock
            else:
                self._reader = connections.enter_context(closing(_connect(path)))
                self._read_lock = threading.Lock()
                # A first read opens the log by its name, which later may be gone or another service's.
                schema.stored_version(self._reader)
            self._connections = connections.pop_all()

    def close(self) -> None:
        with self._read_lock:
            self._connections.close()

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction."""
        with self.write_lock, self.writer:
            self.writer.execute("BEGIN IMMEDIATE")
            yield self.writer

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Its statements all see the same state."""
        with self._read_lock, self._reader:
            self._reader.execute("BEGIN")
            yield self._reader


def for_rows(connection: sqlite3.Connection, statement: str, rows: Sequence[tuple[object, ...]]) -> None:
    """Not executemany: it gives up the GIL for each row, and a busy event loop is slow to hand it back."""
    if not rows:
        return
    marks = f"({', '.join('?' * len(rows[0]))})"
    step = _MAX_VARIABLES // len(rows[0])
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        connection.execute(statement.format(", ".join([marks] * len(part))), list(chain.from_iterable(part)))


def _connect(path: Path | None) -> sqlite3.Connection:
    # Few cached statements: those that insert many rows differ in length and are large.
    connection = sqlite3.connect(
        path or ":memory:", timeout=1, isolation_level=None, check_same_thread=False, cached_statements=32
    )
    # A large statement would spill its journal to a temp folder, and a container with a read-only root has none.
    connection.execute("PRAGMA temp_store = MEMORY")
    return connection


def _prepare(connection: sqlite3.Connection) -> None:
    version = schema.stored_version(connection)
    # Writing to a damaged file would spread the damage.
    if connection.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
        raise sqlite3.DatabaseError("it fails SQLite's integrity check")
    if version == 0:
        connection.executescript("PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL")
    connection.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 8388608"
    )
    schema.migrate(connection, version)
    connection.execute("CREATE TEMP TABLE linked (id TEXT PRIMARY KEY)")
