apiVersion: v1
kind: Namespace
metadata:
  name: bulkhead-acme-models
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: client
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: bulkhead-client
  # The new pod takes the mount over from the old one, so the two must overlap.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  minReadySeconds: 5
  template:
    metadata:
      labels:
        app.kubernetes.io/name: bulkhead-client
    spec:
      # An evicted client would take every job on its node with it.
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
        - name: client
          image: bulkhead
          # A Secret is read-only, so the client gets a copy that it can renew. Later pods find the
          # renewed copy, unless the Secret has changed.
          command:
            - sh
            - -ec
            - |
              given=/etc/bulkhead/secret/credential
              copy=/var/lib/bulkhead-client/$(sha256sum <"$given" | cut -c -16).pem
              if ! test -s "$copy"; then
                install -m 600 "$given" "$copy.new"
                sync "$copy.new"
                mv "$copy.new" "$copy"
              fi
              ln -sf "$copy" /run/credential
              exec "$@"
            - sh
          args:
            - bulkhead
            - mount
            - --foreground
            - --take-over
            - --guard
            - --pid-file=/run/client.pid
            - --config=/etc/bulkhead/client/config
            - --key-file=/etc/bulkhead/secret/key
            - acme/models
            - /mnt/bulkhead/acme-models/volume
          # Not a test of the mount, which the old pod would pass for the new one.
          # There is no liveness probe: the supervisor replaces a dead daemon and keeps the mount.
          readinessProbe:
            exec:
              command: [test, -s, /run/client.pid]
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            privileged: true
          # No limits: one on CPU stalls every job, and one on memory can kill the supervisor too.
          resources:
            requests:
              cpu: 250m
              memory: 768Mi
          volumeMounts:
            - name: mounts
              mountPath: /mnt/bulkhead/acme-models
              mountPropagation: Bidirectional
            - name: sockets
              mountPath: /run/bulkhead
            - name: credentials
              mountPath: /var/lib/bulkhead-client
            - name: config
              mountPath: /etc/bulkhead/client
              readOnly: true
            - name: secret
              mountPath: /etc/bulkhead/secret
              readOnly: true
      volumes:
        - name: mounts
          hostPath:
            path: /mnt/bulkhead/acme-models
            type: DirectoryOrCreate
        - name: sockets
          hostPath:
            path: /run/bulkhead
            type: DirectoryOrCreate
        - name: credentials
          hostPath:
            path: /var/lib/bulkhead-client/acme-models
            type: DirectoryOrCreate
        - name: config
          configMap:
            name: client
        - name: secret
          secret:
            secretName: client
            defaultMode: 0400
