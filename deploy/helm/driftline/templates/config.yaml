apiVersion: v1
kind: ConfigMap
metadata: {{- include "driftline.metadata" (list . "config") | nindent 2 }}
data:
  driftline.yaml: | {{- include "driftline.config" . | nindent 4 }}
  redis.conf: | {{- .Files.Get "files/redis.conf" | nindent 4 }}
{{- if not .Values.secrets.existing }}
{{- $earlier := (lookup "v1" "Secret" .Release.Namespace (include "driftline.secret" .)).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "driftline.secret" . }}
  labels: {{- include "driftline.labels" (list . "config") | nindent 4 }}
data:
  {{- range list "DRIFTLINE_ADMIN_TOKEN" "DRIFTLINE_QUEUE_PASSWORD" }}
  {{- if not (or (hasKey $.Values.secrets.extra .) (and $.Values.queue.url (contains "QUEUE" .))) }}
  {{ . }}: {{ get $earlier . | default (randAlphaNum 32 | b64enc) }}
  {{- end }}
  {{- end }}
  {{- range $name, $value := .Values.secrets.extra }}
  {{ $name }}: {{ toString $value | b64enc | quote }}
  {{- end }}
{{- end }}
