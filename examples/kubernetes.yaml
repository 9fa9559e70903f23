# Onward as a sidecar, on Kubernetes 1.29 or later. Onward starts before the agent and stops after the agent.
# Replace both image names. Build Onward's image from this repository's Dockerfile.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  replicas: 1
  selector:
    matchLabels: {app: agent}
  template:
    metadata:
      labels: {app: agent}
    spec:
      securityContext:
        fsGroup: 10001
      initContainers:
        - name: onward
          image: registry.example/onward:0.2.0
          restartPolicy: Always  # This makes an init container a sidecar.
          env:
            - {name: ONWARD_UPSTREAM, value: openai}
            - {name: ONWARD_HOST, value: 127.0.0.1}  # Only this pod can reach Onward.
          startupProbe:
            exec: &health  # An httpGet probe comes from outside the pod, so it cannot reach loopback.
              command:
                - python
                - -c
                - >-
                  import http.client; c = http.client.HTTPConnection('127.0.0.1', 8787, timeout=4);
                  c.request('GET', '/onward/health'); raise SystemExit(c.getresponse().status != 200)
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 30
          livenessProbe:
            exec: *health
            periodSeconds: 30
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: store, mountPath: /data}
      containers:
        - name: agent
          image: registry.example/agent:1.0.0
          env:
            - {name: OPENAI_BASE_URL, value: "http://127.0.0.1:8787/v1"}
            - name: OPENAI_API_KEY
              valueFrom:
                secretKeyRef: {name: openai, key: api-key}
      volumes:
        - name: store
          emptyDir: {}  # Deleted with the pod. See docs/reference/deployment.md for persistent stores.
