# Lets claims make volumes for the tenant acme. For another, copy this directory and replace acme.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - storage-class.yaml
  - snapshot-class.yaml # needs the cluster's snapshot controller and its CRDs
secretGenerator:
  - name: acme
    namespace: bulkhead-csi
    files: [secret/mds, secret/authority, secret/token, secret/master_key]
    # Each PersistentVolume records this name for good.
    options:
      disableNameSuffixHash: true
