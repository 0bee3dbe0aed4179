# Pod Security forbids a hostPath in a pod, but not a claim to one that an admin has set up.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: bulkhead-acme-models
spec:
  # The mount point's parent. A pod that had the mount itself would never see a later one.
  hostPath:
    path: /mnt/bulkhead/acme-models
    type: DirectoryOrCreate
  # Without this, any namespace could claim it.
  claimRef:
    namespace: acme
    name: models
  storageClassName: ""
  accessModes: [ReadWriteMany]
  persistentVolumeReclaimPolicy: Retain
  capacity:
    storage: 1Ti # only a label: the volume's quota is the limit
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: models
spec:
  volumeName: bulkhead-acme-models
  storageClassName: ""
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 1Ti
