# Answers the kubelet. The clients run in the mounter's pod, so this one can restart at any time.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: node
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: bulkhead-csi-node
  template:
    metadata:
      labels:
        app.kubernetes.io/name: bulkhead-csi-node
    spec:
      priorityClassName: system-node-critical
      tolerations:
        - operator: Exists
      nodeSelector:
        kubernetes.io/os: linux
      hostNetwork: true
      dnsPolicy: Default
      automountServiceAccountToken: false
      containers:
        - name: driver
          image: bulkhead
          command:
            - bulkhead-csi
            - node
            - --endpoint=unix:///csi/csi.sock
            - --node-id=$(NODE_NAME)
            - --client-config=/etc/bulkhead/client/config
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          securityContext:
            privileged: true
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          volumeMounts:
            - name: socket
              mountPath: /csi
            - name: kubelet
              mountPath: /var/lib/kubelet
              mountPropagation: Bidirectional
            - name: run
              mountPath: /run/bulkhead
            - name: config
              mountPath: /etc/bulkhead/client
              readOnly: true
        - name: registrar
          image: csi-node-driver-registrar
          args:
            - --csi-address=/csi/csi.sock
            - --kubelet-registration-path=/var/lib/kubelet/plugins/bulkhead.csi/csi.sock
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: socket
              mountPath: /csi
            - name: registration
              mountPath: /registration
      volumes:
        - name: socket
          hostPath:
            path: /var/lib/kubelet/plugins/bulkhead.csi
            type: DirectoryOrCreate
        - name: registration
          hostPath:
            path: /var/lib/kubelet/plugins_registry
            type: Directory
        - name: kubelet
          hostPath:
            path: /var/lib/kubelet
            type: Directory
        - name: run
          hostPath:
            path: /run/bulkhead
            type: DirectoryOrCreate
        - name: config
          configMap:
            name: client
