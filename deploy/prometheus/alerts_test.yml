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

  - name: a tenth of the requests failing fires, but not a hundredth, nor one failure in a quiet model
    interval: 1m
    input_series:
      - { series: 'tensorhop_served_requests_total{model="broken"}', values: 0+100x20 }
      - { series: 'tensorhop_served_errors_total{model="broken"}', values: 0+10x20 }
      - { series: 'tensorhop_served_requests_total{model="usual"}', values: 0+100x20 }
      - { series: 'tensorhop_served_errors_total{model="usual"}', values: 0+1x20 }
      - { series: 'tensorhop_served_requests_total{model="quiet"}', values: 0+1x20 }
      - { series: 'tensorhop_served_errors_total{model="quiet"}', values: 0x6 1x13 }
    alert_rule_test:
      - eval_time: 10m
        alertname: TensorhopFailingRequests
        exp_alerts:
          - exp_labels: { severity: critical, model: broken }
            exp_annotations:
              summary: "Over 5% of the requests to broken fail or are refused: the findings page has the cause."

  - name: a request that only grows older fires, and streams of a minute do not
    interval: 1m
    input_series:
      - { series: 'tensorhop_oldest_open_request_seconds{instance="a", model="hangs"}', values: 1+60x5 }
      - { series: 'tensorhop_oldest_open_request_seconds{instance="a", model="streams"}', values: 60x5 }
    alert_rule_test:
      - eval_time: 4m
        alertname: TensorhopLongOpenRequest
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, model: hangs }
            exp_annotations:
              summary: "A request to hangs has been open for minutes: a shows whether it is stuck."

  - name: a long queue fires, but not a short one, nor one before a longer run
    interval: 1m
    input_series:
      - { series: 'tensorhop_queue_seconds_count{model="crowded"}', values: 0+100x20 }
      - { series: 'tensorhop_queue_seconds_sum{model="crowded"}', values: 0+25x20 }
      - { series: 'tensorhop_latency_seconds_sum{model="crowded"}', values: 0+27x20 }
      - { series: 'tensorhop_queue_seconds_count{model="batching"}', values: 0+1000x20 }
      - { series: 'tensorhop_queue_seconds_sum{model="batching"}', values: 0+9x20 }
      - { series: 'tensorhop_latency_seconds_sum{model="batching"}', values: 0+10x20 }
      - { series: 'tensorhop_queue_seconds_count{model="heavy"}', values: 0+100x20 }
      - { series: 'tensorhop_queue_seconds_sum{model="heavy"}', values: 0+25x20 }
      - { series: 'tensorhop_latency_seconds_sum{model="heavy"}', values: 0+90x20 }
    alert_rule_test:
      - eval_time: 15m
        alertname: TensorhopQueueing
        exp_alerts:
          - exp_labels: { severity: warning, model: crowded }
            exp_annotations: { summary: Requests to crowded spend most of their time in its queue. }

  - name: a tap that stays silent fires, and one that ended with its server does not
    interval: 1m
    input_series:
      - { series: 'tensorhop_taps{instance="a", state="silent"}', values: 0 1x10 }
      - { series: 'tensorhop_taps{instance="b", state="silent"}', values: 0x11 }
      - { series: 'tensorhop_taps{instance="b", state="ended"}', values: 1x11 }
    alert_rule_test:
      - { eval_time: 3m, alertname: TensorhopTapDown }
      - eval_time: 8m
        alertname: TensorhopTapDown
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, state: silent }
            exp_annotations: { summary: "a has a tap that is silent, so the other alerts miss that server." }
