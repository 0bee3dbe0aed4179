# Runs the client of each volume that the node has mounted.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: mounter
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: bulkhead-csi-mounter
  # The new pod takes the mounts over from the old one, so the two must overlap.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  minReadySeconds: 5
  template:
    metadata:
      labels:
        app.kubernetes.io/name: bulkhead-csi-mounter
    spec:
      priorityClassName: system-node-critical
      tolerations:
        - operator: Exists
      nodeSelector:
        kubernetes.io/os: linux
      hostNetwork: true
      dnsPolicy: Default
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 120
      containers:
        - name: mounter
          image: bulkhead
          command: [bulkhead-csi, mounter, --ready-file=/tmp/ready]
          # There is no liveness probe: a restart would end every mount on the node.
          readinessProbe:
            exec:
              command: [test, -e, /tmp/ready]
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            privileged: true
          # No limits: each mount may take the config's memory_limit.
          resources:
            requests:
              cpu: 250m
              memory: 768Mi
          volumeMounts:
            - name: kubelet
              mountPath: /var/lib/kubelet
              mountPropagation: Bidirectional
            - name: run
              mountPath: /run/bulkhead
      volumes:
        - name: kubelet
          hostPath:
            path: /var/lib/kubelet
            type: Directory
        - name: run
          hostPath:
            path: /run/bulkhead
            type: DirectoryOrCreate
