# The CSI driver, once for a cluster: see docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: bulkhead-csi
resources:
  - driver.yaml
  - rbac.yaml
  - controller.yaml
  - node.yaml
  - mounter.yaml
# Set each newName to where your nodes pull that image. The last four are Kubernetes' own sidecars.
images:
  - name: bulkhead
    newName: bulkhead
    newTag: 1.0.0
  - name: csi-provisioner
    newName: csi-provisioner
    newTag: v6.3.0
  - name: csi-resizer
    newName: csi-resizer
    newTag: v2.2.0
  - name: csi-snapshotter
    newName: csi-snapshotter
    newTag: v8.6.0
  - name: csi-node-driver-registrar
    newName: csi-node-driver-registrar
    newTag: v2.17.0
configMapGenerator:
  - name: client
    files: [config]
