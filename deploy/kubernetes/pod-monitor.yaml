# Has the Prometheus Operator scrape every sidecar.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: tensorhop
spec:
  selector:
    matchLabels: { app: triton }
  podMetricsEndpoints:
    - port: tensorhop
      authorization:
        credentials: { name: tensorhop, key: token }
