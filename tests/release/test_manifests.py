"""What a real kube-apiserver and its controllers make of tools/kubernetes."""

from pathlib import Path

import yaml

from kubernetes_cluster import control_plane, copy_manifests, put_secret

KUSTOMIZATIONS = ["hostpath", "hostpath/example", "csi", "csi/tenant", "csi/example"]
# By namespace and container. The controllers make all but those of `acme`.
PODS = {
    ("bulkhead-acme-models", "client"),
    ("bulkhead-csi", "driver provisioner resizer snapshotter"),
    ("bulkhead-csi", "driver registrar"),
    ("bulkhead-csi", "mounter"),
    ("acme", "training"),
    ("acme", "writer"),
}


def assert_all_are_applied(manifests):
    named = {path.parent / name for path in manifests.rglob("kustomization.yaml")
             for name in [path.name, *yaml.safe_load(path.read_text())["resources"]]}
    assert named == set(manifests.rglob("*.yaml"))
    assert {path.parent for path in named} == {manifests / name for name in KUSTOMIZATIONS}


def assert_references_hold(cluster, pod):
    """The API server admits a pod whose Secret or claim is missing, and it then never starts."""
    namespace = f"--namespace={pod['metadata']['namespace']}"
    for volume in pod["spec"]["volumes"]:
        for kind, field in [("secret", "secretName"), ("configMap", "name"),
                            ("persistentVolumeClaim", "claimName")]:
            if kind in volume:
                cluster.get(kind.lower(), volume[kind][field], namespace)


def assert_least_rights(cluster):
    def may(*what):
        return cluster.run("auth", "can-i", "--as=system:serviceaccount:bulkhead-csi:controller",
                           *what).stdout.strip()

    assert may("create", "persistentvolumes") == "yes"
    assert may("get", "secrets/acme", "--namespace=bulkhead-csi") == "yes"
    assert may("update", "leases", "--namespace=bulkhead-csi") == "yes"
    assert may("list", "secrets", "--namespace=bulkhead-csi") == "no"
    assert may("get", "secrets", "--namespace=bulkhead-acme-models") == "no"
    assert may("get", "pods", "--namespace=acme") == "no"


def test_the_api_server_accepts_the_manifests_and_their_pods(conda, workspace):
    manifests = copy_manifests(workspace)
    assert_all_are_applied(manifests)
    put_secret(manifests / "hostpath", credential="-", key="-")
    put_secret(manifests / "csi/tenant", mds="-", authority="-", token="-", master_key="-")
    with control_plane(conda("kubernetes"), workspace) as cluster:
        cluster.kubectl("create", "--filename", Path(__file__).with_name("snapshot_crds.yaml"))
        cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
        assert cluster.create({"apiVersion": "v1", "kind": "Node", "metadata": {
            "name": "gpu1", "labels": {"kubernetes.io/os": "linux"}}}).returncode == 0
        for name in KUSTOMIZATIONS:
            cluster.apply(manifests / name)

        cluster.wait_until(lambda: len(cluster.get("pods", "--all-namespaces")) >= len(PODS))
        pods = {(pod["metadata"]["namespace"],
                 " ".join(container["name"] for container in pod["spec"]["containers"])): pod
                for pod in cluster.get("pods", "--all-namespaces")}
        assert set(pods) == PODS
        for pod in pods.values():
            assert_references_hold(cluster, pod)
        cluster.wait_until(lambda: cluster.get("pvc", "models", "--namespace=acme")
                           ["status"]["phase"] == "Bound")
        assert_least_rights(cluster)

        def in_restricted_namespace(spec):
            return cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"},
                                   "spec": spec}, "--namespace=acme", "--dry-run=server")

        controller = cluster.get("deployment", "controller", "--namespace=bulkhead-csi")
        spec = controller["spec"]["template"]["spec"]
        spec.update(serviceAccountName="default", serviceAccount="default")
        assert in_restricted_namespace(spec).returncode == 0
        # Neither check is idle.
        assert "unknown field" in in_restricted_namespace({**spec, "hostNetwerk": True}).stderr
        client = pods["bulkhead-acme-models", "client"]["spec"]
        assert "violates PodSecurity" in in_restricted_namespace(client).stderr
