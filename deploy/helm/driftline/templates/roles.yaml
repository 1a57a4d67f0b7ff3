{{- range $role := list "relay" "worker" }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "driftline.metadata" (list $ $role) | nindent 2 }}
spec:
  replicas: {{ (get $.Values $role).replicas }}
  selector:
    matchLabels: {{- include "driftline.labels" (list $ $role) | nindent 6 }}
  template: {{- include "driftline.pod" (list $ $role) | nindent 4 }}
{{- end }}
---
# A StatefulSet, since there must never be two.
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "driftline.metadata" (list . "monitor") | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ include "driftline.name" . }}-monitor
  selector:
    matchLabels: {{- include "driftline.labels" (list . "monitor") | nindent 6 }}
  template: {{- include "driftline.pod" (list . "monitor") | nindent 4 }}
  volumeClaimTemplates:
    - metadata: {name: store}
      spec:
        accessModes: [ReadWriteOnce]
        storageClassName: {{ toJson .Values.monitor.storageClass }}
        resources: {requests: {storage: {{ .Values.monitor.storage }}}}
{{- range $role := list "relay" "worker" "monitor" }}
---
apiVersion: v1
kind: Service
metadata: {{- include "driftline.metadata" (list $ $role) | nindent 2 }}
spec:
  selector: {{- include "driftline.labels" (list $ $role) | nindent 4 }}
  ports:
    - {name: admin, port: 9464, targetPort: admin}
    {{- if eq $role "relay" }}
    - {name: api, port: 8080, targetPort: api}
    {{- end }}
{{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "driftline.metadata" (list . "relay") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "driftline.labels" (list . "relay") | nindent 6 }}
