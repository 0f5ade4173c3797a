"""Triton's own traces, without their ids and times, as counts of trees."""

import contextlib
import json
import re
import threading
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def _is_steady(event):
    """gRPC's own events are written by whichever of its threads lets go of a request last, or not at all."""
    return not event.startswith("GRPC_") and event != "INFER_RESPONSE_COMPLETE"


def _trees(facts, parents):
    def tree(own):
        return [facts[own], sorted((tree(child) for child in facts if parents.get(child) == own), key=json.dumps)]

    return Counter(json.dumps(tree(own)) for own in facts if parents.get(own) not in facts)


def _entries(path):
    """For a trace with nothing in it, Triton writes only the comma."""
    return json.loads(f"[{re.sub(',+', ',', path.read_text()[1:-1]).strip(',')}]")


def from_files(paths):
    facts, parents = defaultdict(list), {}
    for entry in (entry for path in paths for entry in _entries(path)):
        own = entry.pop("id")
        if "parent_id" in entry:
            parents[own] = entry.pop("parent_id")
        events = [event["name"] for event in entry.pop("timestamps", ())]
        facts[own] += [*filter(_is_steady, events), *([json.dumps(entry)] if entry else [])]
    return _trees({own: sorted(found) for own, found in facts.items()}, parents)


def from_otlp(bodies):
    facts, parents = {}, {}
    scopes = [scope for body in bodies for resource in body["resourceSpans"] for scope in resource["scopeSpans"]]
    for span in (span for scope in scopes for span in scope["spans"]):
        attributes = {attribute["key"]: attribute["value"] for attribute in span.get("attributes", ())}
        attributes |= {key: "an id" for key in ("triton.trace_id", "triton.trace_parent_id") if key in attributes}
        events = [event["name"] for event in span.get("events", ())]
        facts[span["spanId"]] = [span["name"], sorted(attributes.items()), sorted(filter(_is_steady, events))]
        parents[span["spanId"]] = span.get("parentSpanId")
    return _trees(facts, parents)


@contextlib.contextmanager
def otlp_collector():
    """Yields its URL, and the list of what is posted to it."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            # Which of the two depends on the OpenTelemetry library that Triton was built with.
            is_json = self.headers["Content-Type"] == "application/json"
            bodies.append(json.loads(body) if is_json else MessageToDict(ExportTraceServiceRequest.FromString(body)))
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1/traces", bodies
        finally:
            server.shutdown()
