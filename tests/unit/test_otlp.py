import queue
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tensorhop_app.export.otlp import Forwarder, forwarder
from tensorhop_app.resources import gpu_recording
from tensorhop_app.settings import StartupError
from tensorhop_app.structs import api
from tests.support.batches import MS, START_NS, hub_with, traces_of
from tests.support.gpu_traffic import MIB_4, GpuTraffic
from tests.support.service import Service
from tests.support.wait import until

TRITONS_ID = "0af7651916cd43dd8448eb211c80319c"
PROTOBUF = "application/x-protobuf"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        export = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.exports.put((self.path, export))
        self.server.thawed.wait()
        self.send_response(self.server.status)
        self.send_header("Content-Type", self.server.kind)
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setattr(forwarder, "_CLOSE_WITHIN_S", 60)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.exports, server.thawed, server.status = queue.Queue(), threading.Event(), 200
        server.kind, server.body = PROTOBUF, b""
        server.thawed.set()
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.thawed.set()
        server.shutdown()


def spans_in(export):
    return [span for resource in export.resource_spans for scope in resource.scope_spans for span in scope.spans]


def plain(value):
    held = getattr(value, value.WhichOneof("value"))
    return [plain(item) for item in held.values] if value.HasField("array_value") else held


def attributes(item):
    return {pair.key.removeprefix("tensorhop."): plain(pair.value) for pair in item.attributes}


def one_view(**entry):
    [view] = traces_of(hub_with(*GpuTraffic().request(**entry)))
    return msgspec.convert(view, api.Trace)


def test_the_service_forwards_a_whole_trace_under_tritons_id_and_counts_a_refusal(receiver):
    traffic = GpuTraffic()
    with Service(["--otlp", receiver.url]) as service:
        traffic.post(service.http, otel_trace_id=TRITONS_ID, request_id="frame-1", error="it broke")
        path, export = receiver.exports.get(timeout=60)
        [row] = service.get("/api/v1/traces")["traces"]
        until(lambda: service.metric("tensorhop_round_trips_total") == 1)
        assert service.metric("tensorhop_dropped_spans_total") == 0

        receiver.status = 400
        traffic.post(service.http)
        until(lambda: service.metric("tensorhop_dropped_spans_total", reason="otlp_failed") >= 2)
        assert "otlp_failed" in service.get("/api/v1/status")["dropped"]
        until(lambda: "400" in service.log_text())
        assert service.log_text().count("OTLP") == 1

    assert path == "/v1/traces"
    assert attributes(export.resource_spans[0].resource)["service.name"] == "tensorhop"
    caller, call, callee = spans = spans_in(export)
    assert [span.name for span in spans] == ["caller", "call callee", "callee"]
    assert [span.parent_span_id for span in spans] == [b"", caller.span_id, call.span_id]
    assert [span.kind for span in spans] == [Span.SPAN_KIND_SERVER, Span.SPAN_KIND_CLIENT, Span.SPAN_KIND_SERVER]
    assert {span.trace_id.hex() for span in spans} == {TRITONS_ID}
    assert (callee.start_time_unix_nano, callee.end_time_unix_nano) == (START_NS + 4 * MS, START_NS + 7 * MS)
    assert (caller.status.code, caller.status.message, callee.status.code) == (Status.STATUS_CODE_ERROR, "it broke", 0)

    assert attributes(caller).items() >= {"trace_id": row["id"], "request_id": "frame-1"}.items()
    assert attributes(caller)["inputs"] == ["IMAGE UINT8[2, 3] 6 B on cpu"]
    assert attributes(call)["inputs"] == [f"X FP32[1024, 1024] {MIB_4} B on gpu:0"]
    assert attributes(callee)["inputs"] == [f"X FP32[1024, 1024] {MIB_4} B on cpu"]
    events = [(event.name, attributes(event)) for span in spans for event in span.events]
    copies = [(of["direction"], of["evidence"], of.get("duration_ns")) for name, of in events if name == "copy"]
    assert copies == [("d2h", "inferred", None), ("h2d", "measured", 50_000)]
    assert [(of["cause"], of["bytes"]) for name, of in events if name == "round_trip"] == [("forced_cpu_input", MIB_4)]


def forwarded(receiver, *views, path=""):
    with closing(Forwarder(receiver.url + path)) as sending:
        for view in views:
            sending.offer(lambda view=view: view, len(view.spans))
        spans = []
        while len({attributes(span)["trace_id"] for span in spans}) < len(views):
            reached, export = receiver.exports.get(timeout=60)
            assert reached == (path or "/v1/traces")
            spans += spans_in(export)
    return spans


def test_without_tritons_id_each_trace_gets_its_own(receiver):
    spans = forwarded(receiver, one_view(), one_view(otel_trace_id="0" * 32), path="/elsewhere")
    assert list(Counter(span.trace_id for span in spans).values()) == [3, 3]
    assert len({span.span_id for span in spans}) == 6 and all(any(span.trace_id) for span in spans)


def test_steps_of_an_ensemble_share_one_root(receiver):
    view = msgspec.structs.replace(one_view(), model="the ensemble")
    view.spans[1].parent_id = view.spans[1].call_id = None
    spans = forwarded(receiver, view)
    [root] = [span for span in spans if not span.parent_span_id]
    assert root.name == "the ensemble"
    assert [span.name for span in spans if span.parent_span_id == root.span_id] == ["caller", "callee"]


def test_traces_from_a_real_gpu_arrive_with_every_span_tensor_copy_and_round_trip(receiver):
    hub = hub_with()
    views = msgspec.convert(traces_of(hub, hub.open_recording(gpu_recording()))[-20:], list[api.Trace])
    ours, theirs = [span for view in views for span in view.spans], forwarded(receiver, *views)
    assert len(theirs) == sum(1 + len(span.calls) for span in ours)
    assert {span.parent_span_id for span in theirs} <= {b"", *(span.span_id for span in theirs)}
    tensors = [text for span in theirs for side in ("inputs", "outputs") for text in attributes(span).get(side, [])]
    assert len(tensors) == sum(len(span.tensors) for span in ours)
    assert Counter(event.name for span in theirs for event in span.events) == {
        "copy": sum(len(span.copies) for span in ours),
        "round_trip": sum(len(view.round_trips) for view in views),
    }


def test_a_frozen_receiver_fills_a_bounded_queue_and_every_span_is_sent_or_counted(receiver, monkeypatch):
    monkeypatch.setattr(forwarder, "MAX_QUEUED_SPANS", 20)
    view, rendered_in = one_view(), []
    receiver.thawed.clear()
    with closing(Forwarder(receiver.url)) as sending:
        sending.offer(lambda: view, 2)
        receiver.exports.get(timeout=60)
        for _ in range(100):
            sending.offer(lambda: rendered_in.append(threading.current_thread()) or view, 2)
        assert (sending.take_losses(), sending.take_losses(), rendered_in) == ({"otlp_overflow": 180}, {}, [])
        receiver.thawed.set()
        assert len(spans_in(receiver.exports.get(timeout=60)[1])) == 10 * 3
    assert len(rendered_in) == 10 and threading.current_thread() not in rendered_in


def test_the_queue_is_bounded_in_bytes_too(receiver):
    view = one_view()
    receiver.thawed.clear()
    with closing(Forwarder(receiver.url)) as sending:
        sending.offer(lambda: view, 2)
        receiver.exports.get(timeout=60)
        for _ in range(5):
            sending.offer(lambda: view, 2, forwarder.MAX_QUEUED_BYTES // 2)
        assert sending.take_losses() == {"otlp_overflow": 6}
        receiver.thawed.set()


def partial_success(rejected):
    partial = {"rejected_spans": rejected, "error_message": "too old"}
    return ExportTraceServiceResponse(partial_success=partial).SerializeToString()


@pytest.mark.parametrize(
    ("status", "kind", "body", "lost", "logged"),
    [
        (200, PROTOBUF, partial_success(3), 2, "rejected 3 of 3 spans: 'too old'"),
        (200, PROTOBUF, partial_success(1), 1, "rejected 1 of 3"),
        (200, PROTOBUF, partial_success(10**9), 2, "rejected 3 of 3"),
        (200, "application/json", b'{"partialSuccess": {"rejectedSpans": "3"}}', 2, "rejected 3 of 3"),
        (302, "text/plain", b"", 2, "redirect 302"),
        (200, "text/html", b"<h1>Sign in</h1>", 2, "a web page"),
        (200, PROTOBUF, partial_success(0), 0, ""),
        (200, "text/plain", b"OK", 0, ""),
    ],
)
def test_only_what_the_receiver_took_counts_as_delivered(receiver, caplog, status, kind, body, lost, logged):
    receiver.status, receiver.kind, receiver.body = status, kind, body
    with closing(Forwarder(receiver.url)) as sending:
        sending.offer(one_view, 2)
    assert sending.take_losses() == ({"otlp_failed": lost} if lost else {})
    assert logged in caplog.text


def test_a_credential_provider_that_is_not_installed_stops_the_start(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER", "absent")
    with pytest.raises(StartupError, match="no credential provider 'absent'"):
        Forwarder(receiver.url)


def test_forwarding_pauses_while_the_service_is_busy(receiver, monkeypatch):
    view, readings = one_view(), []
    with monkeypatch.context() as busy:
        busy.setattr(time, "process_time", lambda: readings.append(None) or 1000.0 * len(readings))
        sending = Forwarder(receiver.url)
        until(lambda: readings)
        sending.offer(lambda: view, 2)
        until(lambda: len(readings) > 6)
        assert receiver.exports.empty()
    with closing(sending):
        assert len(spans_in(receiver.exports.get(timeout=60)[1])) == 3


def test_a_trace_that_cannot_be_converted_costs_only_itself(receiver):
    with closing(Forwarder(receiver.url)) as sending:
        sending.offer(dict, 7)
        sending.offer(one_view, 2)
        assert len(spans_in(receiver.exports.get(timeout=60)[1])) == 3
        assert sending.take_losses() == {"otlp_failed": 7}


def test_the_libraries_are_needed_only_when_asked_for(receiver, monkeypatch):
    check = "import sys, tensorhop_app.server; sys.exit('opentelemetry.sdk' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
    monkeypatch.delitem(sys.modules, "tensorhop_app.export.otlp.sender", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.resources", None)
    with pytest.raises(StartupError, match="otlp extra"):
        Forwarder(receiver.url)
