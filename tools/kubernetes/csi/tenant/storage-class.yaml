apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: bulkhead-acme
provisioner: bulkhead.csi
allowVolumeExpansion: true
reclaimPolicy: Delete
parameters:
  storageset: fast
  # Pods in group 1000 can write.
  owner: "0:1000"
  mode: "2775"
  csi.storage.k8s.io/provisioner-secret-name: acme
  csi.storage.k8s.io/provisioner-secret-namespace: bulkhead-csi
  csi.storage.k8s.io/controller-expand-secret-name: acme
  csi.storage.k8s.io/controller-expand-secret-namespace: bulkhead-csi
  csi.storage.k8s.io/node-stage-secret-name: acme
  csi.storage.k8s.io/node-stage-secret-namespace: bulkhead-csi
