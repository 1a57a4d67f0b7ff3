# Build the image from the Dockerfile and push it. A bundled reference needs the `engine` target.
image:
  repository: driftline
  tag: "" # the chart's appVersion
  pullSecrets: []

# Driftline's configuration file, the same for all roles. docs/configuration.md describes it.
config:
  primary: http://vllm:8000
  references:
    - http://vllm-reference:8000

# For all roles: files that `config` names, such as a chat_template or a queue_ca_bundle.
volumes: []
volumeMounts: []

secrets:
  # A Secret of your own, with DRIFTLINE_ADMIN_TOKEN, DRIFTLINE_QUEUE_PASSWORD and each `key_env`.
  # Without one, the chart makes up the first two and keeps them across upgrades. That takes
  # `helm upgrade`: with `helm template` or Argo CD, they would change at each rendering.
  existing: ""
  # More variables for the chart's own Secret, such as HF_TOKEN.
  extra: {}

queue:
  # Your own Redis or Valkey, as redis://HOST or rediss://HOST. Without one, the chart runs Valkey.
  url: ""
  image: valkey/valkey:9.1.0
  resources:
    requests: {cpu: 250m, memory: 1536Mi}
    limits: {memory: 1536Mi}

# For relays in front of a Service. With a relay in each primary's pod, set replicas to 0.
relay:
  replicas: 2
  drainSeconds: 600
  # No CPU limit: throttling would delay clients.
  resources:
    requests: {cpu: "1", memory: 256Mi}
    limits: {memory: 2Gi}
  pod: {} # further fields of the pod, such as nodeSelector and tolerations

worker:
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}
  pod: {}

monitor:
  storage: 5Gi
  storageClass: null
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}
  pod: {}

# These two need the Prometheus Operator.
serviceMonitor:
  enabled: true
  interval: 15s
  labels: {}
prometheusRule:
  enabled: true
  labels: {}

dashboards:
  enabled: true
  labels:
    grafana_dashboard: "1"
