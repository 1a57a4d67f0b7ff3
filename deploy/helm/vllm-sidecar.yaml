# vLLM with a relay in each pod, for a release named `driftline` that has relay.replicas=0.
# Clients use the Service `driftline-relay`, which finds these pods by their labels.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
spec:
  replicas: 2
  selector:
    matchLabels: {app: vllm}
  template:
    metadata:
      labels:
        app: vllm
        app.kubernetes.io/name: driftline
        app.kubernetes.io/instance: driftline
        app.kubernetes.io/component: relay
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 660
      # A sidecar in Kubernetes's sense stops last. That must be vLLM, so that the relay's streams can finish.
      initContainers:
        - name: vllm
          restartPolicy: Always
          image: vllm/vllm-openai:v0.32.0
          args: [Qwen/Qwen3-8B]
          readinessProbe: {httpGet: {path: /health, port: 8000}}
          resources: {limits: {nvidia.com/gpu: 1}}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      containers:
        - name: relay
          image: driftline:0.1.0.dev0
          # By the pod's address, so that workers can ask this very primary how it renders a prompt.
          args: [serve, --role, relay, --config, /etc/driftline/driftline.yaml, --primary, "http://$(POD_IP):8000"]
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          envFrom:
            - secretRef: {name: driftline}
          ports:
            - {name: api, containerPort: 8080}
            - {name: admin, containerPort: 9464}
          lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
          livenessProbe: {httpGet: {path: /healthz, port: admin}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: admin}}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: config, mountPath: /etc/driftline}
      volumes:
        - {name: config, configMap: {name: driftline-config}}
        - {name: shm, emptyDir: {medium: Memory}}
