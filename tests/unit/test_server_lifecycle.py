import asyncio
import signal
import socket
from contextlib import closing

import httpx
import pytest
import trustme

from tensorhop_app.history.sqlite import Store
from tensorhop_app.server import create_app, serve
from tensorhop_app.settings import Settings, StartupError
from tensorhop_app.structs.queries import TraceFilter
from tests.support.batches import Stub, call, span
from tests.support.command import Running


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_open_streams_saves_unfinished_traces_and_logs_nothing(tmp_path, stop):
    with Running("serve", "--port", 0, "--data-dir", tmp_path) as service:
        with (
            httpx.Client(base_url=service.dashboard_url(), trust_env=False, timeout=60) as http,
            http.stream("GET", "/api/v1/stream") as updates,
            http.stream("GET", "/api/v1/record?seconds=600") as recording,
        ):
            waits_for_its_callee = span(0, 5, calls=[call("callee", 1, 2)], request_id="unfinished")
            http.post("/api/v1/events", content=Stub("caller").batch(waits_for_its_callee)).raise_for_status()
            service.process.send_signal(stop)
            assert b"event: update" in updates.read()
            assert b"unfinished" in recording.read()
            assert service.process.wait(60) == 0
        assert len(service.output().splitlines()) == 1
    with closing(Store(tmp_path, 3600, 2**30)) as store:
        assert [row.request_id for row in store.search(TraceFilter())] == ["unfinished"]


def test_a_client_that_stalls_does_not_hold_up_the_stop():
    with Running("serve", "--port", 0) as service:
        url = httpx.URL(service.dashboard_url())
        with socket.create_connection((url.host, url.port)) as stalled:
            stalled.sendall(b"POST /api/v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
            httpx.get(url.join("healthz"), trust_env=False, timeout=60)
            service.process.terminate()
            assert service.process.wait(20) == 0
        assert len(service.output().splitlines()) == 1


def test_a_port_in_use_is_one_sentence_and_nothing_is_created(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(StartupError, match=f"^Port {port} is in use: .*--port.$"):
            serve(Settings(port=port, data_dir=tmp_path / "data"))
    assert not (tmp_path / "data").exists()


def test_a_bad_certificate_is_one_sentence(tmp_path):
    authority = trustme.CA()
    authority.issue_cert("localhost").cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    authority.issue_cert("localhost").private_key_pem.write_to_path(tmp_path / "other.pem")
    for key, reason in [("other.pem", "not a matching pair"), ("absent.pem", "No such file")]:
        with pytest.raises(StartupError, match=reason):
            serve(Settings(port=0, tls_cert=tmp_path / "cert.pem", tls_key=tmp_path / key))


def test_a_bad_recording_stops_the_start_and_frees_the_data_directory(tmp_path):
    (tmp_path / "notes.txt").write_text("hello\n")
    for _ in range(2):
        with pytest.raises(StartupError, match="is not a tensorhop recording"):
            create_app(Settings(data_dir=tmp_path, recordings=(tmp_path / "notes.txt",)))


def test_a_tick_that_raises_is_logged_once_and_the_ticks_go_on(monkeypatch, caplog):
    app = create_app(Settings())

    async def five_failed_ticks():
        ticks = asyncio.Queue()

        def tick():
            ticks.put_nowait(None)
            raise RuntimeError("a fault in the analysis")

        monkeypatch.setattr(app.state.intake, "tick", tick)
        async with app.router.lifespan_context(app):
            for _ in range(5):
                await asyncio.wait_for(ticks.get(), 20)

    asyncio.run(five_failed_ticks())
    assert caplog.text.count("RuntimeError: a fault in the analysis") == 1
