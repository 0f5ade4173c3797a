"""ClickHouse's embedded engine, chDB, behind ClickHouse's HTTP interface, so that several services can share it.

It runs in a process of its own on loopback. POST /fault/NAME makes it misbehave, and /fault/none ends that.
"""

import contextlib
import email
import queue
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Literal
from urllib.parse import parse_qsl, urlsplit

import httpx

from tensorhop.cli.loopback import answers, free_port
from tensorhop.cli.process_group import ProcessGroup
from tests.support.machine import clean_environment
from tests.support.wait import until

# `unanswered` hangs up after it has carried out an insert into the totals.
Fault = Literal["none", "down", "frozen", "read_only", "unanswered"]
_OF_HTTP = {
    "query", "query_id", "database", "wait_end_of_query", "client_protocol_version", "enable_http_compression",
    "send_progress_in_http_headers", "http_headers_progress_interval_ms",
    "cancel_http_readonly_queries_on_client_close",
}  # fmt: skip


class ClickHouse:
    def __init__(self, url: str, pid: int) -> None:
        self.url, self.pid = url, pid

    def new_database(self) -> str:
        return f"{self.url}/test_{uuid.uuid4().hex}"

    def sql(self, statement: str) -> str:
        answer = httpx.post(self.url, content=statement, trust_env=False, timeout=600)
        assert answer.is_success, answer.text
        return answer.text

    @contextlib.contextmanager
    def fault(self, name: Fault) -> Iterator[None]:
        httpx.post(f"{self.url}/fault/{name}", trust_env=False, timeout=60)
        try:
            yield
        finally:
            httpx.post(f"{self.url}/fault/none", trust_env=False, timeout=60)


@contextlib.contextmanager
def running_clickhouse() -> Iterator[ClickHouse]:
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory(prefix="tensorhop-test-") as folder:
        environment = clean_environment({"PYTHONPATH": Path(__file__).parents[2]})
        group = ProcessGroup([sys.executable, "-m", __name__, str(port), folder], environment)
        try:
            until(lambda: not group.running() or answers(f"{url}/ping"), timeout=120)
            assert group.running(), "chDB did not start; `make test` installs it."
            yield ClickHouse(url, group.process.pid)
        finally:
            group.stop(grace_s=0)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    folder, fault = "", "none"
    thawed = threading.Event()
    sessions: "queue.Queue[Any]" = queue.Queue()

    def do_GET(self) -> None:
        self._answer(200, b"Ok.\n")

    def do_POST(self) -> None:
        address, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if address.path.startswith("/fault/"):
            _Handler.fault = address.path.removeprefix("/fault/")
            (self.thawed.clear if self.fault == "frozen" else self.thawed.set)()
            return self._answer(200, b"")
        self.thawed.wait()
        given = dict(parse_qsl(address.query, keep_blank_values=True))
        if self.headers.get_content_type() == "multipart/form-data":
            form = email.message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode() + body)
            given |= {
                p.get_param("name", header="content-disposition"): p.get_payload(decode=True).decode()
                for p in form.get_payload()
            }
            body = b""
        body = given.get("query", "").encode() + body
        if self.fault == "read_only" and body.startswith(b"INSERT"):
            return self._answer(500, b"Code: 164. DB::Exception: Cannot execute query in readonly mode. (READONLY)")
        try:
            result = b"" if self.fault == "down" else self._run(body, given)
        except RuntimeError as error:
            return self._answer(500, str(error).encode())
        if self.fault == "down" or (
            self.fault == "unanswered" and body.startswith(b"INSERT") and b".totals" in body[:200]
        ):
            self.close_connection = True
        else:
            self._answer(200, result)

    def _run(self, body: bytes, given: dict[str, str]) -> bytes:
        values = {name.removeprefix("param_"): value for name, value in given.items() if name.startswith("param_")}
        settings = ", ".join(
            f"{k} = '{v}'" for k, v in given.items() if k not in _OF_HTTP and not k.startswith("param_")
        )
        clause, session = settings and f" SETTINGS {settings}", self.sessions.get()
        try:
            if body.startswith(b"INSERT") and b" FORMAT " in body[:300]:
                head, _, rows = body.partition(b"\n")
                into, _, form = head.decode().partition(" FORMAT ")
                with tempfile.NamedTemporaryFile(dir=self.folder) as file:
                    Path(file.name).write_bytes(rows)
                    return bytes(session.query(f"{into} FROM INFILE '{file.name}'{clause} FORMAT {form}").bytes())
            statement, _, form = body.decode().partition("\n FORMAT ")
            if statement.startswith("SELECT"):
                statement += clause.replace(" SETTINGS", ",") if " SETTINGS " in statement else clause
            return bytes(session.query(statement, form.strip() or "TabSeparated", params=values).bytes())
        finally:
            self.sessions.put(session)

    def _answer(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if status != 200:
            self.send_header(
                "X-ClickHouse-Exception-Code", body.removeprefix(b"Code: ").partition(b".")[0][:5].decode()
            )
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def _serve(port: int, folder: str) -> None:
    import chdb

    _Handler.folder = folder
    _Handler.thawed.set()
    for _ in range(4):
        _Handler.sessions.put(chdb.connect(f"{folder}/data"))
    with ThreadingHTTPServer(("127.0.0.1", port), _Handler) as server:
        server.handle_error = lambda *_: None  # a service that was killed has hung up
        server.serve_forever()


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2])
