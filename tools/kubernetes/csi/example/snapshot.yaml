apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshot
metadata:
  name: checkpoints-1
spec:
  volumeSnapshotClassName: bulkhead-acme
  source:
    persistentVolumeClaimName: checkpoints
---
# A clone of that snapshot.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: experiment
spec:
  storageClassName: bulkhead-acme
  dataSource:
    apiGroup: snapshot.storage.k8s.io
    kind: VolumeSnapshot
    name: checkpoints-1
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi
