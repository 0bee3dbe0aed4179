"""The image and the manifests under a real kubelet, with writers that must not notice an update.

The CSI sidecars are in neither Debian nor conda-forge. The registrar has a stand-in, those of the
controller do nothing, and so the volume's PersistentVolume is made by hand.
"""

import tempfile
import time
from pathlib import Path

import pytest
import yaml

from debian_root import debs, pristine_root
from harness import edit_config, read_config, succeeded
from kubernetes_cluster import control_plane, copy_manifests, put_secret
from kubernetes_node import Node, build_images, use_images
from rest import Rest

pytestmark = pytest.mark.timeout(3600)

CERTIFICATE_SEC = 60
# Any error ends it. The last line that it has synced is always in `log`.
TRAIN = """
import itertools, os, pathlib, time
home = pathlib.Path(__file__).parent
with open(home / "log", "x") as log:
    for step in itertools.count():
        if (home / "stop").exists():
            break
        (home / "checkpoint.new").write_text(str(step) * 10000)
        time.sleep(0.05)
        os.replace(home / "checkpoint.new", home / "checkpoint")
        assert (home / "checkpoint").read_text() == str(step) * 10000
        print(step, file=log, flush=True)
        os.fsync(log.fileno())
"""


@pytest.fixture(scope="module")
def images():
    with tempfile.TemporaryDirectory(prefix="bulkhead-images-", dir="/var/tmp") as directory:
        yield build_images(Path(directory), pristine_root(), debs())


@pytest.fixture
def cluster(conda, images, workspace):
    with control_plane(conda("kubernetes"), workspace) as cluster:
        yield cluster
        print(cluster.run("get", "events", "--all-namespaces").stdout)
        for pod in cluster.get("pods", "--all-namespaces"):
            print(cluster.run("logs", "--all-containers", "--prefix", "--tail=30",
                              "--namespace={namespace}".format(**pod["metadata"]),
                              pod["metadata"]["name"]).stdout)


@pytest.fixture
def node(cluster, images):
    return Node(cluster, images)


@pytest.fixture
def realm(cluster, small_realm):
    """In the cluster's network."""
    small_realm.cli("tenant", "create", "acme")
    small_realm.cli("volume", "create", "acme/models", "--storageset", "default",
                    "--owner", "0:1000", "--mode", "2775")
    return small_realm


class Job:
    """TRAIN, as another host sees it."""

    def __init__(self, cluster, realm):
        self.cluster = cluster
        self.home = realm.mount(volume="acme/models").path
        (self.home / "train.py").write_text(TRAIN)

    def steps(self):
        return (self.home / "log").read_text().split() if (self.home / "log").exists() else []

    def status(self):
        return self.cluster.get("pod", "training", "--namespace=acme")["status"]

    def assert_goes_on(self):
        def further():
            assert not any(each["restartCount"]
                           for each in self.status().get("containerStatuses", []))
            return len(self.steps()) > before + 10
        before = len(self.steps())
        self.cluster.wait_until(further)

    def finish(self):
        (self.home / "stop").touch()
        self.cluster.wait_until(lambda: self.status()["phase"] == "Succeeded")
        assert self.status()["containerStatuses"][0]["restartCount"] == 0
        steps = self.steps()
        assert steps == [str(step) for step in range(len(steps))]
        assert (self.home / "checkpoint").read_text() == steps[-1] * 10000
        assert (self.home / "log").stat().st_uid == 1000


def key_of(realm):
    return Path(realm.json("volume", "show", "acme/models")["key_file"]).read_text()


def pods_of(cluster, part):
    return cluster.get("pods", "--all-namespaces",
                       f"--selector=app.kubernetes.io/name=bulkhead-{part}")


def await_ready(cluster, part, other_than=None):
    """The one pod of that part, once its predecessor has gone."""
    def found():
        pods = pods_of(cluster, part)
        conditions = [(each["type"], each["status"])
                      for pod in pods for each in pod["status"].get("conditions", [])]
        return (len(pods) == 1 and ("Ready", "True") in conditions
                and pods[0]["metadata"]["name"] != other_than and pods[0])
    pod = cluster.wait_until(found)
    assert not any(each["restartCount"] for each in pod["status"]["containerStatuses"])
    return pod["metadata"]["name"]


def start_like(cluster, example, name, *command):
    spec = next(item for item in yaml.safe_load_all(example.read_text())
                if item["kind"] == "Pod")["spec"]
    for container in spec["containers"] + spec.get("initContainers", []):
        container["image"] = "localhost/training:test"
    spec["containers"][0]["command"] = command
    spec["terminationGracePeriodSeconds"] = 0
    succeeded(cluster.create({"apiVersion": "v1", "kind": "Pod", "spec": spec,
                              "metadata": {"name": name, "namespace": "acme"}}))
    cluster.kubectl("wait", "--for=condition=Ready", f"pod/{name}", "--namespace=acme",
                    "--timeout=200s")


def in_pod(cluster, name, *command):
    return cluster.run("exec", "--namespace=acme", name, "--", *command)


def kill_pod_of(node, pattern):
    """Every process at once, as when the pod runs out of memory: they share a pid namespace."""
    succeeded(node.run("pkill", "--signal=KILL", "--oldest", "--full", pattern))


def test_host_path(node, cluster, realm, workspace):
    client = copy_manifests(workspace) / "hostpath"
    namespace, point = "--namespace=bulkhead-acme-models", "/mnt/bulkhead/acme-models/volume"
    job = Job(cluster, realm)
    use_images(client)
    use_images(client / "example")
    cluster.apply(client / "example")
    cluster.wait_until(lambda: "waiting for" in cluster.run(
        "logs", "--namespace=acme", "training", "await-mount").stdout)

    realm.cli("volume", "credential", "acme/models", "--out", workspace / "credential",
              "--expires", str(CERTIFICATE_SEC))
    expiry = time.monotonic() + CERTIFICATE_SEC
    put_secret(client, credential=(workspace / "credential").read_text(), key=key_of(realm))
    edit_config(client / "config", mds=read_config(realm.config)["mds"])
    cluster.apply(client)
    pod = await_ready(cluster, "client")
    job.assert_goes_on()
    start_like(cluster, client / "example/training.yaml", "reader", "sleep", "infinity")

    # A new pod that cannot start leaves the old one serving.
    put_secret(client, key="0" * 64)
    cluster.apply(client)
    cluster.wait_until(lambda: any(each["restartCount"] for pod in pods_of(cluster, "client")
                                   for each in pod["status"].get("containerStatuses", [])))
    job.assert_goes_on()
    # The next needs the certificate that the first has renewed.
    time.sleep(max(expiry - time.monotonic(), 0))
    put_secret(client, key=key_of(realm))
    for limit in ("256M", "384M"):
        edit_config(client / "config", memory_limit=limit)
        cluster.apply(client)
        cluster.kubectl("rollout", "status", "daemonset/client", namespace, "--timeout=200s")
        pod = await_ready(cluster, "client", other_than=pod)
        job.assert_goes_on()
    job.finish()

    def reader_sees_the_volume():
        return in_pod(cluster, "reader", "cat", "/bulkhead/volume/train.py").stdout == TRAIN

    kill_pod_of(node, f"^[^ ]*bulkhead.* {point}$")
    cluster.wait_until(lambda: pods_of(cluster, "client")[0]["status"]["containerStatuses"][0]
                       ["restartCount"])
    cluster.wait_until(reader_sees_the_volume)

    cluster.kubectl("delete", "daemonset/client", namespace, "--cascade=foreground")
    assert point not in node.run("cat", "/proc/self/mounts").stdout
    assert "Operation not permitted" in node.run("touch", f"{point}/stray").stderr
    assert "Permission denied" in in_pod(cluster, "reader", "ls", "/bulkhead/volume").stderr
    cluster.apply(client)
    cluster.wait_until(reader_sees_the_volume)


def offer_volume(cluster, realm, driver):
    """Binds the example's claim to a volume that exists."""
    token = realm.cli("token", "create", "--role", "mount-only", "--tenant", "acme",
                      "--volume", "models")
    succeeded(cluster.create({
        "apiVersion": "v1", "kind": "Secret",
        "metadata": {"name": "acme-models", "namespace": "bulkhead-csi"},
        "stringData": {"mds": read_config(realm.config)["mds"], "token": token,
                       "authority": Rest.of(realm).authority, "key": key_of(realm)}}))
    succeeded(cluster.create({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "acme-models"},
        "spec": {"storageClassName": "bulkhead-acme", "accessModes": ["ReadWriteMany"],
                 "capacity": {"storage": "100Gi"},
                 "csi": {"driver": "bulkhead.csi", "volumeHandle": "acme/models",
                         "nodeStageSecretRef": {"name": "acme-models",
                                                "namespace": "bulkhead-csi"}}}}))
    (driver / "example/snapshot.yaml").write_text("")
    use_images(driver / "example")
    cluster.apply(driver / "example")


def test_csi(node, cluster, realm, workspace):
    driver = copy_manifests(workspace) / "csi"
    job = Job(cluster, realm)
    use_images(driver, **{"csi-node-driver-registrar": "registrar", "csi-provisioner": "idle",
                          "csi-resizer": "idle", "csi-snapshotter": "idle"})
    cluster.apply(driver)
    pods = {part: await_ready(cluster, f"csi-{part}") for part in ("controller", "node", "mounter")}
    offer_volume(cluster, realm, driver)
    cluster.wait_until(lambda: (job.home / "hello").exists())

    example = driver / "example/writer.yaml"
    start_like(cluster, example, "training", "python3", "/checkpoints/train.py")
    job.assert_goes_on()
    for part in ("node", "mounter", "mounter"):
        cluster.kubectl("rollout", "restart", f"daemonset/{part}", "--namespace=bulkhead-csi")
        pods[part] = await_ready(cluster, f"csi-{part}", other_than=pods[part])
        job.assert_goes_on()
    start_like(cluster, example, "reader", "sleep", "infinity")
    job.finish()
    assert succeeded(in_pod(cluster, "reader", "cat", "/checkpoints/log")).split() == job.steps()

    kill_pod_of(node, "^bulkhead-csi mounter")
    assert "not connected" in in_pod(cluster, "reader", "cat", "/checkpoints/log").stderr
    start_like(cluster, example, "latecomer", "sleep", "infinity")
    assert succeeded(in_pod(cluster, "latecomer", "cat", "/checkpoints/train.py")) == TRAIN

    cluster.kubectl("delete", "pods", "--all", "--namespace=acme")
    cluster.wait_until(lambda: "fuse.bulkhead" not in node.run("cat", "/proc/self/mounts").stdout)
    cluster.wait_until(lambda: len(realm.json("client", "list", "acme/models")) == 1)
