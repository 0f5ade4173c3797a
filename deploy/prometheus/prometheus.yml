global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: tensorhop
    authorization:
      credentials_file: tensorhop-token
    # One target for each service. The dashboard and the alerts sum over them.
    static_configs:
      - targets: ["tensorhop:7600"]
