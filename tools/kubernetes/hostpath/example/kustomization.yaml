apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: acme
resources:
  - claim.yaml
  - training.yaml
images:
  - name: training
    newName: training # yours, with sh, stat and python3
