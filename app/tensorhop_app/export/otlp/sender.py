"""The OpenTelemetry exporter. Imported only for `--otlp`, since its libraries are optional and slow to load."""

import logging
import os
from collections.abc import Sequence
from importlib.metadata import entry_points
from typing import NamedTuple
from urllib.parse import urlsplit

import requests
from google.protobuf import json_format, message
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult

from tensorhop_app.export.otlp.spans import otel_spans
from tensorhop_app.structs import api

_CREDENTIAL_VARIABLES = (
    "OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER",
    "OTEL_PYTHON_EXPORTER_OTLP_HTTP_TRACES_CREDENTIAL_PROVIDER",
)


class Rejection(NamedTuple):
    spans: int
    why: str


class Sender:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        endpoint = parts._replace(path="/v1/traces").geturl() if parts.path in ("", "/") else url
        # The library takes every status below 400 for a full success, and shows the answer only to its session.
        self._answer: requests.Response | None = None
        session = _session()
        session.hooks["response"].append(self._keep_answer)
        self._exporter = OTLPSpanExporter(endpoint=endpoint, session=session)
        # OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES win over our name.
        self._resource = Resource.create()
        if str(self._resource.attributes["service.name"]).startswith("unknown_service"):
            self._resource = self._resource.merge(Resource({"service.name": "tensorhop"}))
        self._complaint = ""
        self._library_log = logging.getLogger(OTLPSpanExporter.__module__)
        self._library_log.addFilter(self._keep_complaint)

    def convert(self, trace: api.Trace) -> list[ReadableSpan]:
        return otel_spans(trace, self._resource)

    def send(self, spans: Sequence[ReadableSpan]) -> Rejection | None:
        """Returns what the receiver did not take of them."""
        self._complaint, self._answer = "", None
        if self._exporter.export(spans) is not SpanExportResult.SUCCESS:
            return Rejection(len(spans), self._complaint or "the export failed")
        return None if self._answer is None else _rejection_in(self._answer, len(spans))

    def close(self) -> None:
        self._exporter.shutdown()  # type: ignore[no-untyped-call,unused-ignore]
        self._library_log.removeFilter(self._keep_complaint)

    def _keep_answer(self, answer: requests.Response, **_: object) -> None:
        self._answer = answer

    def _keep_complaint(self, record: logging.LogRecord) -> bool:
        # The library logs every retry, and gives the reason for a failure nowhere else.
        self._complaint = self._complaint or record.getMessage()
        return False


def _session() -> requests.Session:
    """The one that the library would have chosen, had it not been given one."""
    provider = next(filter(None, map(os.environ.get, _CREDENTIAL_VARIABLES)), None)
    if provider is None:
        return requests.Session()
    for found in entry_points(group="opentelemetry_otlp_credential_provider", name=provider):
        session: requests.Session = found.load()()
        return session
    raise ValueError(f"no credential provider {provider!r} is installed")


def _rejection_in(answer: requests.Response, sent: int) -> Rejection | None:
    kind = answer.headers.get("Content-Type", "")
    if answer.status_code >= 300:
        return Rejection(sent, f"it answered with the redirect {answer.status_code}")
    if kind.startswith("text/html") and answer.content:
        return Rejection(sent, "it answered with a web page")
    parsed = ExportTraceServiceResponse()
    try:
        if kind.startswith("application/json"):
            json_format.Parse(answer.content, parsed, ignore_unknown_fields=True)
        else:
            parsed.ParseFromString(answer.content)
    except (message.DecodeError, json_format.ParseError, UnicodeError):
        return None  # Some receivers just say "OK".
    partial = parsed.partial_success
    rejected = min(partial.rejected_spans, sent)
    # With none rejected, the message is only a warning.
    if rejected <= 0:
        return None
    return Rejection(rejected, f"it rejected {rejected} of {sent} spans: {partial.error_message[:500]!r}")
