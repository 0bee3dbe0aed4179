apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: acme
resources:
  - writer.yaml
  - snapshot.yaml # needs the cluster's snapshot controller and its CRDs
images:
  - name: training
    newName: training # yours, with sh
