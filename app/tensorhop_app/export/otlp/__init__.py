"""Finished traces, passed on to an OpenTelemetry receiver."""

from tensorhop_app.export.otlp.forwarder import Forwarder

__all__ = ["Forwarder"]
