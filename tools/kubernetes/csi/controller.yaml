# Creates, expands, snapshots and deletes volumes. Mounts do not depend on it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: controller
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: bulkhead-csi-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: bulkhead-csi-controller
    spec:
      serviceAccountName: controller
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: driver
          image: bulkhead
          command: [bulkhead-csi, controller, "--endpoint=unix:///csi/csi.sock"]
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          volumeMounts:
            - name: socket
              mountPath: /csi
            - name: run
              mountPath: /run/bulkhead
        - name: provisioner
          image: csi-provisioner
          args:
            - --csi-address=/csi/csi.sock
            - --timeout=150s
            - --leader-election
          securityContext: *confined
          volumeMounts:
            - name: socket
              mountPath: /csi
        - name: resizer
          image: csi-resizer
          args:
            - --csi-address=/csi/csi.sock
            - --timeout=150s
            - --leader-election
            # Volumes grow while in use, so it need not watch pods.
            - --handle-volume-inuse-error=false
          securityContext: *confined
          volumeMounts:
            - name: socket
              mountPath: /csi
        - name: snapshotter
          image: csi-snapshotter
          args:
            - --csi-address=/csi/csi.sock
            - --timeout=150s
            - --leader-election
          securityContext: *confined
          volumeMounts:
            - name: socket
              mountPath: /csi
      volumes:
        - name: socket
          emptyDir: {}
        # Keys pass through here, and must not reach a disk.
        - name: run
          emptyDir:
            medium: Memory
