# docker compose --profile cpu up --build      (or --profile gpu, but not both)
# Dashboard: http://127.0.0.1:7600   Grafana: http://127.0.0.1:3000   Prometheus: http://127.0.0.1:9090
# With the history in ClickHouse, and a second service on it at http://127.0.0.1:7601:
#   TENSORHOP_STORE=--clickhouse=http://tensorhop@clickhouse:8123 docker compose --profile cpu --profile clickhouse up
# Set TENSORHOP_TOKEN to require a token. docs/deploy.md has the rest.
name: tensorhop

x-triton: &triton
  build: { context: ., dockerfile: deploy/Dockerfile, target: triton }
  # The mixin names its server hostname:port, which must be the name in tensorhop's --triton.
  hostname: triton
  networks: { default: { aliases: [triton] } }
  environment:
    TENSORHOP_URL: http://tensorhop:7600
    TENSORHOP_TOKEN: ${TENSORHOP_TOKEN:-}
  volumes: ["./models:/models:ro"]
  ports: ["127.0.0.1:8000:8000"]
  # Python models pass tensors through shared memory, and Docker's default is 64 MB.
  shm_size: 2gb
  init: true
  stop_grace_period: 60s
  # So that Triton stops first, and its last spans have somewhere to go.
  depends_on: [tensorhop]

x-service-image: &service-image
  build: { context: ., dockerfile: deploy/Dockerfile, target: service }
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true

services:
  triton-cpu:
    <<: *triton
    profiles: [cpu]

  triton-gpu:
    <<: *triton
    profiles: [gpu]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  tensorhop:
    <<: *service-image
    command:
      - tensorhop
      - serve
      - --host=0.0.0.0
      # The port is published on loopback only. A token that is set still applies.
      - --allow-unauthenticated
      - --allowed-host=tensorhop
      - ${TENSORHOP_STORE:---data-dir=/data}
      - --triton=http://triton:8000
      - --recording=/models/recording.jsonl.gz
    environment: &service-environment
      TENSORHOP_TOKEN: ${TENSORHOP_TOKEN:-}
      TENSORHOP_CLICKHOUSE_PASSWORD: &clickhouse-password ${TENSORHOP_CLICKHOUSE_PASSWORD:-tensorhop}
    volumes: ["traces:/data", "./models:/models:ro"]
    ports: ["127.0.0.1:7600:7600"]
    restart: unless-stopped

  # It has no Triton of its own, and shows the fleet's.
  tensorhop-fleet:
    <<: *service-image
    profiles: [clickhouse]
    command: [tensorhop, serve, --host=0.0.0.0, --allow-unauthenticated, "--clickhouse=http://tensorhop@clickhouse:8123"]
    environment: *service-environment
    ports: ["127.0.0.1:7601:7600"]
    restart: unless-stopped

  # No port is published, so only these services reach it.
  clickhouse:
    image: clickhouse/clickhouse-server:25.8
    profiles: [clickhouse]
    environment:
      CLICKHOUSE_DB: tensorhop
      CLICKHOUSE_USER: tensorhop
      CLICKHOUSE_PASSWORD: *clickhouse-password
    volumes: ["clickhouse:/var/lib/clickhouse"]
    ulimits: { nofile: 262144 }
    restart: unless-stopped

  traffic:
    <<: *service-image
    profiles: [cpu, gpu]
    command: [python, /opt/tensorhop/traffic.py, "triton:8000"]
    healthcheck: { disable: true }
    restart: on-failure

  prometheus:
    image: prom/prometheus:v2.53.0
    configs: [{ source: token, target: /etc/prometheus/tensorhop-token }]
    volumes:
      - ./deploy/prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:11.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tensorhop.json
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]
    restart: unless-stopped

configs:
  token:
    # A service that has no token ignores the one that Prometheus sends.
    content: ${TENSORHOP_TOKEN:-none}

volumes:
  traces:
  clickhouse:
  prometheus:
