apiVersion: v1
kind: Namespace
metadata:
  name: bulkhead-csi
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: bulkhead.csi
spec:
  attachRequired: false
  podInfoOnMount: false
  # A repeated publish mends a dead mount.
  requiresRepublish: true
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent]
