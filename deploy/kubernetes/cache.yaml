# Weights and compiled kernels, so that a new worker neither downloads nor compiles them again.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: headrace-model-cache }
spec:
  # Workers on several nodes share it. Name a storageClassName that allows this, if the default class does not.
  accessModes: [ReadWriteMany]
  resources: { requests: { storage: 200Gi } }
