apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: bulkhead-acme
driver: bulkhead.csi
deletionPolicy: Delete
parameters:
  csi.storage.k8s.io/snapshotter-secret-name: acme
  csi.storage.k8s.io/snapshotter-secret-namespace: bulkhead-csi
  csi.storage.k8s.io/snapshotter-list-secret-name: acme
  csi.storage.k8s.io/snapshotter-list-secret-namespace: bulkhead-csi
