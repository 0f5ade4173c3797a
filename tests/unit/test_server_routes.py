"""The real service over a socket."""

import gzip
import json
import re
import resource
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from starlette.testclient import TestClient

from tensorhop_app.resources import gpu_recording
from tensorhop_app.server import create_app
from tensorhop_app.server.events import MAX_BATCH_BYTES
from tensorhop_app.server.streams import MAX_RECORDINGS, MAX_UPDATE_STREAMS, UPDATE_EVERY_S
from tensorhop_app.settings import Settings
from tests.support.batches import Stub, span
from tests.support.gpu_traffic import GpuTraffic
from tests.support.service import Service
from tests.support.wait import until


def serve_three_traces():
    with Service() as running:
        first, second = GpuTraffic("first:8000"), GpuTraffic("second:8000")
        first.post(running.http, request_id="a/b?&c")
        first.post(running.http, request_id="broken", error="it broke")
        second.post(running.http, request_id="other")
        until(lambda: len(running.get("/api/v1/traces", round_trip=True)["traces"]) == 3)
        until(lambda: running.metric("tensorhop_round_trips_total") == 3)
        yield running
        assert "Traceback" not in running.log_text()


@pytest.fixture(scope="module")
def service():
    yield from serve_three_traces()


@pytest.fixture
def own_service():
    """For a test that uses up a limit: a service learns of a closed socket late, and would refuse the next test."""
    yield from serve_three_traces()


def test_every_documented_route_answers(service, pytestconfig):
    manual = "".join(page.read_text() for page in (pytestconfig.rootpath / "docs").glob("api*.md"))
    documented = set(re.findall(r"`GET (/[\w/{}.]+)", manual))
    trace_id = service.get("/api/v1/traces")["traces"][0]["id"]
    assert len(documented) >= 13
    for route in documented:
        parameters = {"model": "caller", "seconds": 0}
        with service.http.stream("GET", route.format(trace_id=trace_id), params=parameters) as response:
            assert response.status_code == 200, route


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ({"request_id": "a/b?&c"}, {"a/b?&c"}),
        ({"error": "true"}, {"broken"}),
        ({"source": "second:8000"}, {"other"}),
        ({"model": "callee", "min_duration_ms": 10, "max_duration_ms": 10.5}, {"a/b?&c", "broken", "other"}),
        ({"model": "callee", "source": "", "request_id": ""}, {"a/b?&c", "broken", "other"}),
        ({"model": "callee", "min_duration_ms": 10.001}, set()),
        ({"model": "callee", "round_trip": "false"}, set()),
        ({"window": 60, "ago": 3000}, set()),
    ],
)
def test_filters_reach_the_search(service, wanted, expected):
    assert {row["request_id"] for row in service.get("/api/v1/traces", **wanted)["traces"]} == expected


def test_compare_keeps_its_sides_apart(service):
    sides = service.get("/api/v1/compare", before="first:8000", after="second:8000")
    assert (sides["before"]["requests"], sides["after"]["requests"]) == (2, 1)
    sides = service.get("/api/v1/compare", before="first:8000", after="first:8000", window=600, before_ago=2000)
    assert (sides["before"]["requests"], sides["after"]["requests"]) == (0, 2)


@pytest.mark.parametrize(
    ("address", "status", "named"),
    [
        ("graph?window=0", 422, "window"),
        ("graph?window=1e10", 422, "window"),
        ("graph?from=yesterday", 422, "from"),
        ("graph?from=20&to=10", 422, "from"),
        ("graph?to=10&ago=5", 422, "ago"),
        ("traces?sort=cheapest", 422, "sort"),
        ("traces?cursor=x", 422, "cursor"),
        ("findings?cursor=WyJyYW5rIiw3XQ", 422, "cursor"),
        ("timeline?by=model", 422, "by"),
        ("graph?window=nan", 422, "window"),
        ("findings?window=soon", 422, "window"),
        ("summary?ago=-1", 422, "ago"),
        ("compare?before_ago=1e400", 422, "before_ago"),
        ("detail", 422, "model"),
        ("traces?limit=1001", 422, "limit"),
        ("traces?limit=1.5", 422, "limit"),
        ("traces?error=perhaps", 422, "error"),
        ("traces?min_duration_ms=5&max_duration_ms=4", 422, "min_duration_ms"),
        ("record?seconds=inf", 422, "seconds"),
        ("record?source=absent", 404, "absent"),
        ("graph?source=absent", 404, "absent"),
        ("traces/absent", 404, "absent"),
        ("absent", 404, "/api/v1/absent"),
        ("events", 405, "GET"),
    ],
)
def test_a_bad_read_gets_one_sentence_that_names_the_fault(service, address, status, named):
    response = service.http.get(f"/api/v1/{address}")
    assert response.status_code == status
    assert re.fullmatch(r"[^.\n]+\.", response.json()["detail"]) and named in response.json()["detail"]


@pytest.mark.parametrize("route", ["graph", "detail", "traces", "findings", "summary", "status", "compare"])
def test_the_ends_of_each_range_are_answered(service, route):
    for window, ago in [(1e-300, 0), (3600, 10**9), (None, 10**9), (None, 1e-9)]:
        odd = {"model": "\x00%'", "target": "\U0001f600", "tensor": "<b>", "max_duration_ms": 10**12}
        assert service.get(f"/api/v1/{route}", window=window, ago=ago, before_ago=ago, **odd)


def test_refused_batches_change_nothing_and_a_gzipped_one_counts(service):
    good = Stub("zipped").batch(span(0, 1))
    zipped = {"Content-Encoding": "gzip"}
    before = service.get("/api/v1/sources")
    for body, headers, status, named in [
        (good.replace(b'"sequence": 1', b'"sequence": "1"'), {}, 422, "sequence"),
        (good[:-20], {}, 422, "truncated"),
        (b"\xff\xfe", {}, 422, "JSON"),
        (good + b" " * MAX_BATCH_BYTES, {}, 413, "8,388,608 bytes"),
        (iter([good, b" " * MAX_BATCH_BYTES]), {}, 413, "8,388,608 bytes"),
        (gzip.compress(good + b" " * 4 * MAX_BATCH_BYTES, 1), zipped, 413, "decompressed"),
        (good[:-1] + b', "more": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", {}, 400, "32 levels"),
    ]:
        response = service.http.post("/api/v1/events", content=body, headers=headers)
        assert (response.status_code, named in response.json()["detail"]) == (status, True), response.text
    assert service.get("/api/v1/sources") == before
    service.http.post("/api/v1/events", content=gzip.compress(good), headers=zipped).raise_for_status()
    assert service.metric("tensorhop_requests_total", model="zipped") == 1


def revisions(response):
    return (json.loads(line[5:])["revision"] for line in response.iter_lines() if line.startswith("data:"))


def test_the_stream_tells_of_changes_at_most_five_times_a_second_and_repeats_itself_when_idle(service):
    busy = Stub("busy")
    began = time.monotonic()
    with service.http.stream("GET", "/api/v1/stream") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        heard = revisions(response)
        seen = [next(heard)]
        for _ in range(100):
            service.http.post("/api/v1/events", content=busy.batch(span(0, 1))).raise_for_status()
        while seen[-1] < seen[0] + 100 or seen[-1] != seen[-2]:
            seen.append(next(heard))
    assert seen == sorted(seen) and seen[-1] >= seen[0] + 100
    assert len(seen) <= 5 * (time.monotonic() - began - 4) + 3


def open_stream(service, path):
    connection = socket.create_connection(("127.0.0.1", service.port), timeout=60)
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    return connection


@pytest.mark.parametrize(
    ("path", "limit"), [("/api/v1/stream", MAX_UPDATE_STREAMS), ("/api/v1/record", MAX_RECORDINGS)]
)
def test_open_streams_are_limited_and_a_closed_one_frees_its_place(own_service, path, limit):
    for _ in range(limit):
        open_stream(own_service, path).close()

    def opens(held):
        with ExitStack() as attempt:
            connection = attempt.enter_context(open_stream(own_service, path))
            return b" 200 " in connection.recv(64) and held.push(attempt.pop_all())

    for _ in range(2):
        with ExitStack() as held:
            for _ in range(limit):
                until(lambda: opens(held))
            refused = own_service.http.get(path)
            assert refused.status_code == 429 and str(limit) in refused.json()["detail"]
            assert own_service.get("/api/v1/graph")["nodes"]


def test_a_recording_holds_what_arrived_meanwhile(service):
    with service.http.stream("GET", "/api/v1/record", params={"seconds": 600, "source": "first:8000"}) as response:
        lines = map(json.loads, response.iter_lines())
        assert next(lines)["format"] == "tensorhop-recording"
        for server in ("second:8000", "first:8000"):
            service.http.post("/api/v1/events", content=Stub("recorded", server).batch()).raise_for_status()
        assert next(lines)["batch"]["process"]["server"] == "first:8000"
    assert len(service.http.get("/api/v1/record", params={"seconds": 0.3}).text.splitlines()) == 1


def test_a_recording_whose_reader_stalls_is_cut_and_not_passed_off_as_whole(service):
    stub = Stub("flood")
    with service.http.stream("GET", "/api/v1/record", params={"seconds": 600}) as response:
        for number in range(30):
            service.http.post("/api/v1/events", content=stub.batch(padding="x" * 4_000_000)).raise_for_status()
            # The stream stalls at its second write: the first one only fills the socket's buffers.
            if number < 6:
                time.sleep(2 * UPDATE_EVERY_S)
        with pytest.raises(httpx.RemoteProtocolError):
            response.read()
    assert "fell too far behind" in service.log_text()


def test_a_full_disk_leaves_views_and_metrics_working(tmp_path):
    traffic = GpuTraffic()
    with Service(data_dir=tmp_path) as full:
        room = resource.prlimit(full.pid, resource.RLIMIT_FSIZE)
        # No file may grow past the first pages of the store's log. The service's own log still fits.
        resource.prlimit(full.pid, resource.RLIMIT_FSIZE, (16_384, room[1]))
        traffic.post(full.http)
        until(lambda: full.metric("tensorhop_dropped_spans_total", reason="store") == 2)
        assert "the limit on a file's size" in until(lambda: full.get("/api/v1/status")["store"]["message"])
        assert (full.metric("tensorhop_store_up"), full.metric("tensorhop_round_trips_total")) == (0, 1)
        assert full.get("/api/v1/traces")["traces"] and full.get("/api/v1/graph")["edges"]

        resource.prlimit(full.pid, resource.RLIMIT_FSIZE, room)
        traffic.post(full.http, request_id="with room")
        until(lambda: full.metric("tensorhop_store_up") == 1)
        full.kill()
        full.start()
        assert [row["request_id"] for row in full.get("/api/v1/traces")["traces"]] == ["with room"]


def test_a_damaged_store_leaves_the_service_working_and_the_file_alone(tmp_path):
    path = Path(tmp_path, "traces.sqlite")
    path.write_bytes(b"not a database" * 1000)
    with Service(data_dir=tmp_path) as damaged:
        GpuTraffic().post(damaged.http)
        until(lambda: damaged.metric("tensorhop_round_trips_total") == 1)
        assert damaged.get("/api/v1/traces")["traces"]
        assert f"{path} is damaged" in damaged.get("/api/v1/status")["store"]["message"]
        assert f"{path} is damaged" in damaged.log_text()
    assert path.read_bytes() == b"not a database" * 1000


@pytest.mark.parametrize("to", ["2000-01-01", "2000-01-01T00:00Z", "2000-01-01T02:00:00.0+02:00", "946684800"])
def test_a_time_is_unix_seconds_or_iso_8601(service, to):
    assert service.http.get(f"/api/v1/graph?to={to}").json()["until"] == 946_684_800


@pytest.mark.parametrize(("path", "sort"), [("sources", "first_seen"), ("findings", "count")])
def test_pages_make_up_the_whole_list(path, sort):
    recordings = (gpu_recording(),) * (2 if path == "sources" else 1)
    with TestClient(create_app(Settings(recordings=recordings)), "http://localhost") as client:
        whole, pages = client.get(f"/api/v1/{path}?sort={sort}").json(), [{"next": "", path: []}]
        while pages[-1]["next"] is not None:
            pages.append(client.get(f"/api/v1/{path}?sort={sort}&limit=1&cursor={pages[-1]['next']}").json())
    assert [item for page in pages for item in page[path]] == whole[path] and len(pages) > 2


def test_an_id_that_was_too_long_to_keep_whole_is_found():
    with Service() as running:
        GpuTraffic("first:8000").post(running.http, request_id="L" * 256)
        for parameter in "request_id", "request_id_prefix":
            until(lambda parameter=parameter: running.get("/api/v1/traces", **{parameter: "L" * 300})["traces"])
