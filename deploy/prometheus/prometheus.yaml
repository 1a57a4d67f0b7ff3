global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yaml

scrape_configs:
  - job_name: driftline
    static_configs:
      - targets: [driftline:9464]
