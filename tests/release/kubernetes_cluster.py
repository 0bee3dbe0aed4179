"""A real control plane on the loopback of a network namespace, and a copy of the manifests."""

import contextlib
import json
import os
import secrets
import shutil
from pathlib import Path

import syscalls
from harness import Child, run, succeeded, wait_until

MANIFESTS = Path(__file__).resolve().parents[2] / "tools/kubernetes"
STARTUP_SEC = 300


@contextlib.contextmanager
def own_network():
    """For this thread and all that it starts meanwhile. It has no route to anywhere else."""
    with open("/proc/thread-self/ns/net") as before:
        syscalls.unshare(syscalls.NEW_NETWORK)
        try:
            succeeded(run("ip", "link", "set", "lo", "up"))
            yield
        finally:
            syscalls.check(syscalls.LIBC.setns(before.fileno(), syscalls.NEW_NETWORK))


def copy_manifests(directory):
    return Path(shutil.copytree(MANIFESTS, directory / "kubernetes"))


def put_secret(kustomization, **files):
    (kustomization / "secret").mkdir(exist_ok=True)
    for name, text in files.items():
        (kustomization / "secret" / name).write_text(text)


class Cluster:
    def __init__(self, programs, directory):
        self.programs, self.directory = programs, directory
        self.config = directory / "kubeconfig"
        self.children = []

    def start(self, name, *command):
        self.children.append(Child(self.directory / f"{name}.log", *command))
        return self.children[-1]

    def start_own(self, name, *arguments):
        return self.start(name, self.programs / name, "--bind-address=127.0.0.1", *arguments)

    def up(self):
        home, token = self.directory, secrets.token_hex(16)
        (home / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        succeeded(run("openssl", "genrsa", "-out", home / "accounts.key", "2048"))
        self.config.write_text(json.dumps({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {
                "server": "https://127.0.0.1:6443",
                "certificate-authority": f"{home}/certificates/apiserver.crt"}}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}]}))
        self.start("etcd", "etcd", f"--data-dir={home}/etcd")
        self.start_own(
            "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--allow-privileged",
            f"--cert-dir={home}/certificates", f"--token-auth-file={home}/tokens",
            "--authorization-mode=RBAC", "--service-account-issuer=test",
            f"--service-account-key-file={home}/accounts.key",
            f"--service-account-signing-key-file={home}/accounts.key",
            "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--kubelet-preferred-address-types=InternalIP")
        self.wait_until(lambda: self.run("get", "--raw=/readyz").returncode == 0)
        self.start_own("kube-controller-manager", f"--kubeconfig={self.config}", "--secure-port=0",
                       "--leader-elect=false", f"--flex-volume-plugin-dir={home}/flex",
                       f"--root-ca-file={home}/certificates/apiserver.crt")
        # As docs/kubernetes.md has it, but this one admits only the most confined pods.
        self.kubectl("create", "namespace", "acme")
        self.kubectl("label", "namespace", "acme", "pod-security.kubernetes.io/enforce=restricted")
        self.wait_until(lambda: self.get("serviceaccounts", "--namespace=acme"))

    def down(self):
        for child in reversed(self.children):
            child.process.kill()
            child.process.wait()

    def wait_until(self, condition):
        def met():
            for child in self.children:
                assert child.process.poll() is None, child.log.read_text()[-4000:]
            return condition()
        return wait_until(met, STARTUP_SEC)

    def run(self, *arguments, **options):
        return run(self.programs / "kubectl", f"--kubeconfig={self.config}", *arguments,
                   env={"PATH": os.defpath, "HOME": self.directory}, timeout=STARTUP_SEC, **options)

    def kubectl(self, *arguments, **options):
        return succeeded(self.run(*arguments, **options))

    def get(self, *arguments):
        found = json.loads(self.kubectl("get", "--output=json", *arguments))
        return found.get("items", found)

    def apply(self, kustomization):
        self.kubectl("apply", "--validate=strict", "--warnings-as-errors", "-k", kustomization)

    def create(self, item, *arguments):
        return self.run("create", "--validate=strict", "--filename=-", *arguments,
                        input=json.dumps(item))


@contextlib.contextmanager
def control_plane(programs, directory):
    cluster = Cluster(programs, directory)
    with own_network():
        try:
            cluster.up()
            yield cluster
        finally:
            cluster.down()
