apiVersion: apps/v1
kind: Deployment
metadata: { name: headrace-api }
spec:
  replicas: 2
  selector: { matchLabels: { app: headrace-api } }
  template:
    metadata:
      labels: { app: headrace-api }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8080" }
    spec:
      # A Service named like this one would add HEADRACE_API_* variables.
      enableServiceLinks: false
      initContainers:
        # Migrations take a lock, so every copy can run them.
        - name: migrate
          image: headrace-service
          args: [migrate]
          envFrom: [{ secretRef: { name: headrace } }]
      containers:
        - name: api
          image: headrace-service
          args: [api, --config, /etc/headrace/headrace.toml, --host, 0.0.0.0, --port, "8080"]
          envFrom: [{ secretRef: { name: headrace } }]
          ports: [{ name: http, containerPort: 8080 }]
          # Not /healthz: with Redis down the api still takes jobs, and every copy would be withdrawn at once.
          readinessProbe: { tcpSocket: { port: http } }
          resources: { requests: { cpu: 500m, memory: 512Mi } }
          volumeMounts: [{ name: config, mountPath: /etc/headrace }]
      volumes: [{ name: config, configMap: { name: headrace } }]
---
apiVersion: v1
kind: Service
metadata: { name: headrace-api }
spec:
  selector: { app: headrace-api }
  ports: [{ name: http, port: 80, targetPort: http }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: headrace-coordinator }
spec:
  replicas: 2
  selector: { matchLabels: { app: headrace-coordinator } }
  template:
    metadata: { labels: { app: headrace-coordinator } }
    spec:
      enableServiceLinks: false
      containers:
        - name: coordinator
          image: headrace-service
          args: [coordinator, --config, /etc/headrace/headrace.toml]
          envFrom: [{ secretRef: { name: headrace } }]
          env: [{ name: HEADRACE_SCRATCH_DIR, value: /scratch }]
          livenessProbe:
            exec: { command: [sh, -c, "find /tmp/alive -mmin -1 | grep -q ."] }
            initialDelaySeconds: 60
          resources: { requests: { cpu: "1", memory: 1Gi } }
          volumeMounts:
            - { name: config, mountPath: /etc/headrace }
            - { name: scratch, mountPath: /scratch }
      volumes:
        - { name: config, configMap: { name: headrace } }
        - { name: scratch, emptyDir: {} }
