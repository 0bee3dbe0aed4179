apiVersion: v1
kind: Pod
metadata:
  name: training
spec:
  restartPolicy: OnFailure
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    runAsGroup: 1000
    seccompProfile:
      type: RuntimeDefault
  initContainers:
    - name: await-mount
      image: training
      # 65735546 is FUSE's magic number. A mount whose client is gone gives none.
      command:
        - sh
        - -c
        - |
          trap 'exit 1' TERM
          until test "$(stat -f -c %t /bulkhead/volume)" = 65735546; do
            echo "waiting for this node's Bulkhead client"
            sleep 2
          done
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      volumeMounts:
        - name: models
          mountPath: /bulkhead
          mountPropagation: HostToContainer
  containers:
    - name: training
      image: training
      command: [python3, /bulkhead/volume/train.py]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      volumeMounts:
        - name: models
          mountPath: /bulkhead
          mountPropagation: HostToContainer
        - name: batches
          mountPath: /dev/shm
  volumes:
    - name: models
      persistentVolumeClaim:
        claimName: models
    # A DataLoader's workers pass their batches through /dev/shm, which is 64 MiB otherwise.
    - name: batches
      emptyDir:
        medium: Memory
