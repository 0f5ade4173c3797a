apiVersion: 1
providers:
  - name: tensorhop
    type: file
    options: { path: /etc/grafana/dashboards }
