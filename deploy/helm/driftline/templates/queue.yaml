{{- if not .Values.queue.url }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "driftline.metadata" (list . "queue") | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "driftline.labels" (list . "queue") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "driftline.labels" (list . "queue") | nindent 8 }}
      annotations:
        checksum/secrets: {{ print .Values.secrets | sha256sum }}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: valkey
          image: {{ .Values.queue.image | quote }}
          command: [valkey-server, /etc/driftline/redis.conf, --requirepass, $(PASSWORD)]
          env:
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: {{ include "driftline.secret" . }}, key: DRIFTLINE_QUEUE_PASSWORD}}
          ports:
            - {name: queue, containerPort: 6379}
          readinessProbe: {tcpSocket: {port: queue}}
          livenessProbe: {tcpSocket: {port: queue}}
          resources: {{ toJson .Values.queue.resources }}
          securityContext: {{- include "driftline.confined" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/driftline}
      volumes:
        - {name: config, configMap: {name: {{ include "driftline.name" . }}-config}}
---
apiVersion: v1
kind: Service
metadata: {{- include "driftline.metadata" (list . "queue") | nindent 2 }}
spec:
  selector: {{- include "driftline.labels" (list . "queue") | nindent 4 }}
  ports:
    - {name: queue, port: 6379, targetPort: queue}
{{- end }}
