apiVersion: 1
providers:
  - name: Driftline
    type: file
    options:
      path: /etc/grafana/dashboards
