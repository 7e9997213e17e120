# docs/deploying.md says what to change, and which Secret to make first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: headrace
resources: [service.yaml, workers.yaml, cache.yaml]
configMapGenerator:
  - name: headrace
    files: [headrace.toml]
images:
  - { name: headrace-service, newName: registry.example.com/headrace-service, newTag: 0.1.0 }
  - { name: headrace-gpu-worker, newName: registry.example.com/headrace-gpu-worker, newTag: 0.1.0 }
