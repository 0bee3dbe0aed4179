"""A real kubelet and containerd, in namespaces of their own, and the images for them to run.

They would tune the kernel and make control groups, so they get /proc/sys and /sys read-only, with
plain files for the settings that the kubelet insists on. No pod's limits are enforced, therefore.
"""

import json
import shutil
from pathlib import Path

import yaml

from harness import run, succeeded
from kubernetes_cluster import MANIFESTS

BUILD_SEC = 1800
NAME = "gpu1"
OTHER_IMAGES = {
    "idle": """FROM localhost/base
        ENTRYPOINT ["sh", "-c", "trap exit TERM; sleep infinity & wait", "sh"]""",
    "training": """FROM localhost/base
        RUN apt-get update && apt-get install --yes --no-install-recommends python3-grpcio""",
    "registrar": """FROM localhost/training
        COPY stand_in_registrar.py /
        ENTRYPOINT ["python3", "/stand_in_registrar.py"]""",
}
# Mounts are shared only once they are cut off from this machine's.
BOOT = """
umount --all --lazy --no-canonicalize --types fuse.bulkhead
for directory in /run /mnt /var/log; do mount -t tmpfs -o mode=755 none $directory; done
mount --bind state /var/lib
mount --bind /proc/sys/net /proc/sys/net
mount --rbind /proc/sys /proc/sys
findmnt -nlo TARGET -R /sys | xargs -n 1 mount -o remount,bind,ro
mount -o remount,bind,ro /proc/sys
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  stand_in=$(mktemp -p /run)
  echo "${{setting#*=}}" >"$stand_in"
  mount --bind "$stand_in" "/proc/sys/${{setting%=*}}"
done
mount --make-rshared /
hostname {name}
containerd --config containerd.toml &
until ctr version >/dev/null 2>&1; do sleep 0.2; done
for archive in "$1"/*.tar; do ctr --namespace k8s.io images import "$archive"; done
"$2" --config kubelet.json --kubeconfig "$3" --node-ip 10.89.0.1
"""
CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/idle:test"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{home}/cni"}}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{BinaryName = "{home}/runc"}}
"""
NETWORK = {"cniVersion": "1.0.0", "name": "pods", "plugins": [
    {"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"}}]}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
    "protectKernelDefaults": True, "authorization": {"mode": "AlwaysAllow"},
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "cgroupsPerQOS": False, "enforceNodeAllocatable": [], "failCgroupV1": False,
    "failSwapOn": False, "makeIPTablesUtilChains": False, "localStorageCapacityIsolation": False,
    "evictionHard": {"memory.available": "1Mi"}, "imageGCHighThresholdPercent": 100,
    "oomScoreAdj": 1000, "volumePluginDir": "/var/lib/kubelet/flex", "resolvConf": "",
}


def build_images(directory, debian, debs):
    """A directory of archives: the Containerfile's image, and those of OTHER_IMAGES."""
    def buildah(*arguments):
        succeeded(run("unshare", "--mount", "buildah", f"--root={directory}/storage",
                      f"--runroot={directory}/run", "--storage-driver=overlay", *arguments,
                      timeout=BUILD_SEC))

    def build(name, file, context, *options):
        buildah("build", "--isolation=chroot", "--pull-never", f"--tag={name}", f"--file={file}",
                *options, context)

    def derive(name, text, context):
        (directory / "Containerfile").write_text(text)
        build(name, directory / "Containerfile", context)

    derive("base", "FROM scratch\nCOPY . /", debian)
    build("bulkhead", MANIFESTS / "Containerfile", debs, "--build-arg=BASE=localhost/base")
    for name, text in OTHER_IMAGES.items():
        derive(name, text, Path(__file__).parent)
    archives = directory / "archives"
    archives.mkdir()
    for name in ("bulkhead", *OTHER_IMAGES):
        buildah("push", name, f"docker-archive:{archives}/{name}.tar:localhost/{name}:test")
    shutil.rmtree(directory / "storage")
    return archives


def use_images(kustomization, **stand_ins):
    """Edits it as its user would."""
    path = kustomization / "kustomization.yaml"
    settings = yaml.safe_load(path.read_text())
    for image in settings["images"]:
        image.update(newName=f"localhost/{stand_ins.get(image['name'], image['name'])}",
                     newTag="test")
    path.write_text(yaml.safe_dump(settings))


class Node:
    """It ends with its cluster, since the end of a pid namespace's first process ends them all."""

    def __init__(self, cluster, archives):
        home = cluster.directory / "node"
        for name in ("state", "cni"):
            (home / name).mkdir(parents=True)
        (home / "containerd.toml").write_text(CONTAINERD.format(home=home))
        (home / "cni/pods.conflist").write_text(json.dumps(NETWORK))
        (home / "kubelet.json").write_text(json.dumps(KUBELET))
        (home / "runc").write_text('#!/bin/sh\nexec runc --rootless=true "$@"\n')
        (home / "runc").chmod(0o755)
        succeeded(run("ip", "address", "add", "10.89.0.1/32", "dev", "lo"))
        cluster.start_own("kube-scheduler", f"--kubeconfig={cluster.config}", "--secure-port=0",
                          "--leader-elect=false")
        self.child = cluster.start(
            "node", "unshare", "--mount", "--uts", "--ipc", "--pid", "--kill-child", "--mount-proc",
            f"--wd={home}", "sh", "-ec", BOOT.format(name=NAME), "sh", archives,
            cluster.programs / "kubelet", cluster.config)
        cluster.wait_until(lambda: cluster.get("nodes"))
        cluster.kubectl("wait", "--for=condition=Ready", f"node/{NAME}", "--timeout=120s")

    def run(self, *command):
        namespaces = f"/proc/{self.child.pid}/ns"
        return run("nsenter", f"--mount={namespaces}/mnt", f"--pid={namespaces}/pid_for_children",
                   *command)
