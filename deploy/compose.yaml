# Driftline, Prometheus and Grafana on a CPU. docs/deployment.md explains it.
#   DRIFTLINE_ADMIN_TOKEN=... docker compose -f deploy/compose.yaml up --build
name: driftline

x-engine: &engine
  build:
    context: ..
    target: engine
  restart: unless-stopped
  environment:
    HF_TOKEN:
  volumes:
    - models:/var/cache/huggingface
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
    interval: 10s
    start_period: 30m

services:
  driftline:
    build:
      context: ..
      target: proxy
    restart: unless-stopped
    environment:
      DRIFTLINE_PRIMARY: http://primary:8000
      DRIFTLINE_REFERENCE: http://reference:8000 name=reference
      DRIFTLINE_ADMIN_TOKEN: ${DRIFTLINE_ADMIN_TOKEN:?choose a password for the page and the admin API}
      HF_TOKEN:
    ports:
      - 127.0.0.1:8080:8080
      - 127.0.0.1:9464:9464
    volumes:
      - store:/var/lib/driftline
      - models:/var/cache/huggingface
    # Longer than `drain`, so that open streams can finish.
    stop_grace_period: 610s
    cap_drop: [ALL]

  # It stands in for your server, so that there is something to watch.
  primary:
    <<: *engine
    command: [engine, "${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}", --host, 0.0.0.0, --dtype, bfloat16]

  reference:
    <<: *engine
    command: [engine, "${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}", --host, 0.0.0.0, --device, cpu]
    # It gets only the CPU time that the others leave.
    cpu_shares: 2

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.1
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${DRIFTLINE_ADMIN_TOKEN}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/driftline-drift.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  store:
  models:
  prometheus:
  grafana:
