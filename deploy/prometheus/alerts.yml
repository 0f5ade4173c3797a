# A series appears at its first count, which increase() cannot see. So each rule also takes a series that is new:
# one with no sample in the five minutes before its window, which a few missed scrapes don't cause.
groups:
  - name: tensorhop
    rules:
      - record: model_cause:tensorhop_round_trips:increase10m
        expr: |
          sum by (model, cause) (
            (tensorhop_round_trips_total unless last_over_time(tensorhop_round_trips_total[5m] offset 10m))
            or increase(tensorhop_round_trips_total[10m])
          ) > 0

      # Fires for ten minutes. A round trip that stays is then known, on new pods too.
      - alert: TensorhopNewRoundTrip
        expr: |
          model_cause:tensorhop_round_trips:increase10m
          unless max_over_time(model_cause:tensorhop_round_trips:increase10m[1d] offset 10m)
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} has a host round trip ({{ $labels.cause }}) that it did not have in the last day."

      - alert: TensorhopPoolFallback
        expr: |
          sum by (model) (
            (tensorhop_pool_fallbacks_total unless last_over_time(tensorhop_pool_fallbacks_total[5m] offset 10m))
            or increase(tensorhop_pool_fallbacks_total[10m])
          ) > 0
        labels: { severity: critical }
        annotations:
          summary: "Triton's CUDA memory pool was full for {{ $labels.model }}: raise --cuda-memory-pool-byte-size."

      - alert: TensorhopDroppedSpans
        expr: |
          sum by (instance, reason) (
            (tensorhop_dropped_spans_total unless last_over_time(tensorhop_dropped_spans_total[5m] offset 10m))
            or increase(tensorhop_dropped_spans_total[10m])
          ) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is missing spans ({{ $labels.reason }})."

      - alert: TensorhopStoreFailed
        expr: tensorhop_store_up == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is not saving traces: its status page says why."

  # These need the tap. They are about what lasts, so the first count of a series does not matter.
  - name: tensorhop-tap
    rules:
      - alert: TensorhopFailingRequests
        expr: |
          sum by (model) (rate(tensorhop_served_errors_total[5m]))
          / sum by (model) (rate(tensorhop_served_requests_total[5m])) > 0.05
          and sum by (model) (increase(tensorhop_served_errors_total[5m])) >= 3
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Over 5% of the requests to {{ $labels.model }} fail or are refused: the findings page has the cause."

      # A stream that makes progress is open too. Raise the limit above your longest one.
      - alert: TensorhopLongOpenRequest
        expr: max by (instance, model) (tensorhop_oldest_open_request_seconds) > 120
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "A request to {{ $labels.model }} has been open for minutes: {{ $labels.instance }} shows whether it is stuck."

      - alert: TensorhopQueueing
        expr: |
          sum by (model) (rate(tensorhop_queue_seconds_sum[5m]))
          / sum by (model) (rate(tensorhop_latency_seconds_sum[5m])) > 0.8
          and sum by (model) (rate(tensorhop_queue_seconds_sum[5m]))
          / sum by (model) (rate(tensorhop_queue_seconds_count[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Requests to {{ $labels.model }} spend most of their time in its queue."

      - alert: TensorhopTapDown
        expr: tensorhop_taps{state=~"off|silent"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has a tap that is {{ $labels.state }}, so the other alerts miss that server."
