"""The OpenTelemetry exporter. Imported only for `--otlp`, since its libraries are optional and slow to load."""

import logging
from collections.abc import Sequence
from urllib.parse import urlsplit

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult

from tensorhop_app.export.otlp.spans import otel_spans
from tensorhop_app.model import api


class Sender:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        endpoint = parts._replace(path="/v1/traces").geturl() if parts.path in ("", "/") else url
        self._exporter = OTLPSpanExporter(endpoint=endpoint)
        # OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES win over our name.
        self._resource = Resource.create()
        if str(self._resource.attributes["service.name"]).startswith("unknown_service"):
            self._resource = self._resource.merge(Resource({"service.name": "tensorhop"}))
        self._complaint = ""
        self._library_log = logging.getLogger(OTLPSpanExporter.__module__)
        self._library_log.addFilter(self._keep_complaint)

    def convert(self, trace: api.Trace) -> list[ReadableSpan]:
        return otel_spans(trace, self._resource)

    def send(self, spans: Sequence[ReadableSpan]) -> None:
        """Raises ConnectionError when the library has given up retrying."""
        self._complaint = ""
        if self._exporter.export(spans) is not SpanExportResult.SUCCESS:
            raise ConnectionError(self._complaint or "the export failed")

    def close(self) -> None:
        self._exporter.shutdown()  # type: ignore[no-untyped-call,unused-ignore]
        self._library_log.removeFilter(self._keep_complaint)

    def _keep_complaint(self, record: logging.LogRecord) -> bool:
        # The library logs every retry, and gives the reason for a failure nowhere else.
        self._complaint = self._complaint or record.getMessage()
        return False
