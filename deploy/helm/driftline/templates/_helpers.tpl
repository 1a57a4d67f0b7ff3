{{- define "driftline.name" -}}
{{ ternary .Release.Name (printf "%s-driftline" .Release.Name) (contains "driftline" .Release.Name) | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "driftline.secret" -}}
{{ .Values.secrets.existing | default (include "driftline.name" .) }}
{{- end }}

{{/* These take a list of the root and a component. */}}
{{- define "driftline.labels" -}}
app.kubernetes.io/name: driftline
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "driftline.metadata" -}}
name: {{ include "driftline.name" (first .) }}-{{ last . }}
labels: {{- include "driftline.labels" . | nindent 2 }}
{{- end }}

{{- define "driftline.confined" -}}
runAsNonRoot: true
runAsUser: 10001
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "driftline.config" -}}
{{- $config := deepCopy .Values.config }}
{{- if $config.routes }}{{ $config = omit $config "primary" "references" }}{{ end }}
{{- $own := printf "redis://%s-queue:6379" (include "driftline.name" .) }}
{{- $_ := set $config "queue" (.Values.queue.url | default $own) }}
{{- $_ := set $config "drain" (int .Values.relay.drainSeconds) }}
{{- toYaml $config }}
{{- end }}

{{- define "driftline.pod" -}}
{{- $ := first . }}{{ $role := last . }}{{ $own := get $.Values $role -}}
metadata:
  labels: {{- include "driftline.labels" . | nindent 4 }}
  annotations:
    checksum/config: {{ print (include "driftline.config" $) $.Values.secrets | sha256sum }}
spec:
  # Their variables would look like Driftline's own.
  enableServiceLinks: false
  automountServiceAccountToken: false
  imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
  securityContext: {fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
  terminationGracePeriodSeconds: {{ add 30 (ternary $.Values.relay.drainSeconds 0 (eq $role "relay")) }}
  {{- with $own.pod }}{{ toYaml . | nindent 2 }}{{ end }}
  containers:
    - name: {{ $role }}
      image: {{ printf "%s:%v" $.Values.image.repository ($.Values.image.tag | default $.Chart.AppVersion) | quote }}
      args: [serve, --role, {{ $role }}, --config, /etc/driftline/driftline.yaml]
      envFrom:
        - secretRef: {name: {{ include "driftline.secret" $ }}}
      ports:
        - {name: admin, containerPort: 9464}
      {{- if eq $role "relay" }}
        - {name: api, containerPort: 8080}
      # So that the Service stops sending requests before the relay stops taking them.
      lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
      {{- end }}
      startupProbe: {httpGet: {path: /healthz, port: admin}, periodSeconds: 2, failureThreshold: 60}
      livenessProbe: {httpGet: {path: /healthz, port: admin}, timeoutSeconds: 5, failureThreshold: 6}
      readinessProbe: {httpGet: {path: /readyz, port: admin}, periodSeconds: 5, timeoutSeconds: 5}
      resources: {{ toJson $own.resources }}
      securityContext: {{- include "driftline.confined" . | nindent 8 }}
      volumeMounts:
        - {name: config, mountPath: /etc/driftline}
        - {name: tmp, mountPath: /tmp}
        {{- if eq $role "worker" }}
        - {name: models, mountPath: /var/cache/huggingface}
        {{- else if eq $role "monitor" }}
        - {name: store, mountPath: /var/lib/driftline}
        {{- end }}
        {{- with $.Values.volumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
  volumes:
    {{- with $.Values.volumes }}{{ toYaml . | nindent 4 }}{{ end }}
    - {name: config, configMap: {name: {{ include "driftline.name" $ }}-config}}
    - {name: tmp, emptyDir: {}}
    {{- if eq $role "worker" }}
    - {name: models, emptyDir: {}}
    {{- end }}
{{- end }}
