"""The answers in forms for others: Prometheus metrics, OpenTelemetry spans and report files."""
