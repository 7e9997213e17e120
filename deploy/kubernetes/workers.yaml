# One Deployment and one ScaledObject for each model.
apiVersion: apps/v1
kind: Deployment
metadata: { name: headrace-worker-smol }
spec:
  selector: { matchLabels: { app: headrace-worker, model: smol } }
  template:
    metadata: { labels: { app: headrace-worker, model: smol } }
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 20
      tolerations: [{ key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }]
      containers:
        - name: worker
          image: headrace-gpu-worker
          args: [worker, --config, /etc/headrace/headrace.toml, --model, smol]
          envFrom: [{ secretRef: { name: headrace } }]
          env:
            # Triton and CUDA would keep their compiled kernels outside the volume.
            - { name: TRITON_CACHE_DIR, value: /root/.cache/triton }
            - { name: CUDA_CACHE_PATH, value: /root/.cache/cuda }
          readinessProbe:
            exec: { command: [sh, -c, "find /tmp/alive -mmin -1 | grep -q ."] }
          resources: { limits: { nvidia.com/gpu: "1" } }
          volumeMounts:
            - { name: config, mountPath: /etc/headrace }
            - { name: cache, mountPath: /root/.cache }
            - { name: shm, mountPath: /dev/shm }
      volumes:
        - { name: config, configMap: { name: headrace } }
        - { name: cache, persistentVolumeClaim: { claimName: headrace-model-cache } }
        - { name: shm, emptyDir: { medium: Memory } }
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: { name: headrace-worker-smol }
spec:
  scaleTargetRef: { name: headrace-worker-smol }
  minReplicaCount: 0
  maxReplicaCount: 8
  pollingInterval: 15
  cooldownPeriod: 300
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        # Every copy of the api reports the whole backlog, so take one and not their sum.
        query: max(headrace_backlog_rows{model="smol"})
        # Rows for each worker: enough to repay loading the model.
        threshold: "20000"
        activationThreshold: "0"
        # If Prometheus loses the series, keep the workers.
        ignoreNullValues: "false"
