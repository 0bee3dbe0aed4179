# Mounts the volume acme/models on every node: see docs/kubernetes.md.
# For another volume, copy this directory and replace acme/models and acme-models throughout.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: bulkhead-acme-models
resources:
  - client.yaml
images:
  - name: bulkhead
    newName: bulkhead # where you pushed it
    newTag: 1.0.0
# These two are named after their contents, so that a change replaces the pods.
configMapGenerator:
  - name: client
    files: [config]
secretGenerator:
  - name: client
    files: [secret/credential, secret/key]
