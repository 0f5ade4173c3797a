"""The connection to ClickHouse. Values travel as parameters or as rows, and never in a statement's text."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import clickhouse_connect
import msgspec
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.binding import quote_identifier

from tensorhop_app.history.clickhouse import schema
from tensorhop_app.settings import StartupError

_CONNECT_S, _ANSWER_S = 2, 15
_ROWS = "JSONCompactEachRow"
T = TypeVar("T")

# The store says what is wrong once, where the library would on every try.
logging.getLogger("clickhouse_connect").setLevel(logging.CRITICAL)
logging.getLogger("urllib3.connectionpool").setLevel(logging.ERROR)


# What a statement can be given.
Value = str | int | float | Sequence[str] | Sequence[int] | Sequence[tuple[str | int, ...]]


class Server:
    """Its methods raise the library's errors."""

    def __init__(self, url: str, password: str | None) -> None:
        parts = urlsplit(url)
        self._url, self._password = parts._replace(path="").geturl(), password or ""
        self._name = unquote(parts.path.strip("/")) or "tensorhop"
        self.database = quote_identifier(self._name)
        self.address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}/{self._name}"
        self._client: Client | None = None

    def connect(self) -> None:
        """Makes the tables if they are not there, and raises StartupError if they are a later release's."""
        self._client = self._client or clickhouse_connect.get_client(
            dsn=self._url,
            interface=urlsplit(self._url).scheme,
            password=self._password,
            # A session runs one query at a time.
            autogenerate_session_id=False,
            connect_timeout=_CONNECT_S,
            send_receive_timeout=_ANSWER_S,
            query_retries=0,
        )
        exists = "SELECT 1 FROM system.tables WHERE database = {name:String} AND name = 'schema_version'"
        if not self.rows(exists, {"name": self._name}, tuple[int]):
            has_database = self.rows(
                "SELECT 1 FROM system.databases WHERE name = {name:String}", {"name": self._name}, tuple[int]
            )
            for statement in schema.statements(self.database)[bool(has_database) :]:
                self._client.command(statement)
        [(version,)] = self.rows(f"SELECT version FROM {self.database}.schema_version", {}, tuple[int])
        if version > schema.VERSION:
            raise StartupError(
                f"{self.address} has schema version {version}, and this tensorhop reads up to version "
                f"{schema.VERSION}: upgrade tensorhop, or name another database."
            )

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    def now_ns(self) -> int:
        """By ClickHouse's clock, which deletes the rows. A row dated by a wrong clock would outrank later ones."""
        return self.rows("SELECT toUnixTimestamp64Nano(now64(9))", {}, tuple[int])[0][0]

    def rows(self, statement: str, values: Mapping[str, Value], kind: type[T]) -> list[T]:
        return msgspec.json.Decoder(kind).decode_lines(self.read(statement, values, _ROWS))

    def read(self, statement: str, values: Mapping[str, Value], form: str) -> bytes:
        assert self._client is not None
        # Its progress headers keep the socket's timeout from ever firing.
        settings = {"output_format_json_quote_64bit_integers": 0, "max_execution_time": _ANSWER_S}
        return self._client.raw_query(statement, dict(values), settings, form)

    def insert(self, table: str, rows: Iterable[Sequence[Any]]) -> None:
        if lines := msgspec.json.Encoder().encode_lines(list(rows)):
            self.write(table, lines, _ROWS)

    def write(self, table: str, body: bytes, form: str, token: str | None = None) -> None:
        assert self._client is not None
        # Not every release of ClickHouse honours a token in an asynchronous insert. Rows that it parses as one block
        # land together.
        settings: dict[str, Any] = {"async_insert": 0, "input_format_parallel_parsing": 0}
        if token is not None:
            settings |= {"insert_deduplication_token": token, "max_insert_block_size": 10**9}
        self._client.raw_insert(f"{self.database}.{table}", None, body, settings, form)
