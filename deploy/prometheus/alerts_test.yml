# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a single round trip in a new series fires, for ten minutes
    interval: 1m
    input_series:
      - series: tensorhop_round_trips_total{instance="a", model="detect", cause="model_code"}
        values: _x30 1x40
    alert_rule_test:
      - { eval_time: 29m, alertname: TensorhopNewRoundTrip }
      - eval_time: 31m
        alertname: TensorhopNewRoundTrip
        exp_alerts: &round_trip
          - exp_labels: { severity: warning, model: detect, cause: model_code }
            exp_annotations:
              summary: detect has a host round trip (model_code) that it did not have in the last day.
      - { eval_time: 42m, alertname: TensorhopNewRoundTrip }

  - name: a known round trip stays quiet, also on a new pod and after a restart
    interval: 1m
    input_series:
      - series: tensorhop_round_trips_total{instance="a", model="detect", cause="model_code"}
        values: 1+5x40 1+5x30
      - series: tensorhop_round_trips_total{instance="b", model="detect", cause="model_code"}
        values: _x30 1+5x40
    alert_rule_test:
      - { eval_time: 32m, alertname: TensorhopNewRoundTrip }
      - { eval_time: 43m, alertname: TensorhopNewRoundTrip }

  - name: a round trip that returns after more than a day fires again
    interval: 1m
    input_series:
      - series: tensorhop_round_trips_total{instance="a", model="detect", cause="model_code"}
        values: 7x1500 8x10
    alert_rule_test:
      - { eval_time: 1500m, alertname: TensorhopNewRoundTrip }
      - { eval_time: 1502m, alertname: TensorhopNewRoundTrip, exp_alerts: *round_trip }

  - name: the first pool fallback fires, and so does a later one
    interval: 1m
    input_series:
      - series: tensorhop_pool_fallbacks_total{instance="a", model="crop"}
        values: _x20 1x30 2x10
    alert_rule_test:
      - { eval_time: 19m, alertname: TensorhopPoolFallback }
      - eval_time: 20m
        alertname: TensorhopPoolFallback
        exp_alerts: &fallback
          - exp_labels: { severity: critical, model: crop }
            exp_annotations:
              summary: "Triton's CUDA memory pool was full for crop: raise --cuda-memory-pool-byte-size."
      - { eval_time: 40m, alertname: TensorhopPoolFallback }
      - { eval_time: 52m, alertname: TensorhopPoolFallback, exp_alerts: *fallback }

  - name: dropped spans fire, but a series at zero and a missed scrape don't
    interval: 1m
    input_series:
      - series: tensorhop_dropped_spans_total{instance="a", reason="buffer_full"}
        values: _x20 40x20 stale 40x20
      - series: tensorhop_dropped_spans_total{instance="a", reason="refused"}
        values: _x20 0x40
    alert_rule_test:
      - eval_time: 21m
        alertname: TensorhopDroppedSpans
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, reason: buffer_full }
            exp_annotations: { summary: a is missing spans (buffer_full). }
      - { eval_time: 35m, alertname: TensorhopDroppedSpans }
      - { eval_time: 51m, alertname: TensorhopDroppedSpans }

  - name: a store that stays failed fires
    interval: 1m
    input_series:
      - series: tensorhop_store_up{instance="a"}
        values: 1x4 0 1x4 0x5
    alert_rule_test:
      - { eval_time: 5m, alertname: TensorhopStoreFailed }
      - eval_time: 14m
        alertname: TensorhopStoreFailed
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: "a is not saving traces: its status page says why." }
