"""The CSI driver's three processes beside a realm, and requests as Kubernetes makes them."""

import contextlib
import enum
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import janitor
from harness import BIN, MIB, Child, Process, read_config, run, succeeded, wait_until

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
Code = enum.IntEnum("Code", """OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND
    ALREADY_EXISTS PERMISSION_DENIED RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE
    UNIMPLEMENTED INTERNAL UNAVAILABLE DATA_LOSS UNAUTHENTICATED""", start=0)


def capability(mode="MULTI_NODE_MULTI_WRITER", *flags):
    return {"mount": {"mount_flags": list(flags)}, "access_mode": {"mode": mode}}


def compile_own_schema(out):
    succeeded(run("protoc-c", f"-I{ROOT}", f"--descriptor_set_out={out}",
                  ROOT / "tools/csi/csi.proto"))
    return out


class PythonCaller:
    """Gives (code, text, reply). Any number of threads may call it."""

    def __init__(self, directory):
        self.schema = compile_own_schema(directory / "csi.protoset")
        self.idle = []

    def __call__(self, *call):
        try:
            process = self.idle.pop()
        except IndexError:
            process = subprocess.Popen([sys.executable, HERE / "csi_caller.py", self.schema],
                                       stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        print(json.dumps(call), file=process.stdin, flush=True)
        answer = json.loads(process.stdout.readline())
        self.idle.append(process)
        return answer

    def close(self):
        for process in self.idle:
            process.communicate()


def children(pid):
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found += map(int, listing.read_text().split())
    return found


def tree(pid):
    return [pid, *(below for child in children(pid) for below in tree(child))]


def process(pid):
    found = Process()
    found.pid = pid
    return found


def kill_tree(child):
    """What the end of a container does."""
    pids = tree(child.pid)
    for number in signal.SIGSTOP, signal.SIGKILL:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
    child.wait()
    wait_until(lambda: not any(process(pid).running() for pid in pids))


def listens(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(os.fspath(path)) == 0


class Plugin:
    """With `contained`, the node and the mounter each get namespaces of their own, as pods do."""

    def __init__(self, realm, caller, *options, contained=False):
        self.realm, self.caller, self.options, self.contained = realm, caller, options, contained
        self.directory = realm.directory.parent
        self.kubelet = self.directory / "kubelet"
        self.run_directory = self.directory / "run"
        self.running, self.numbers = {}, itertools.count()
        config = read_config(realm.config)
        self.access = {
            "mds": config["mds"] + "\n",
            "authority": re.findall("-----BEGIN CERT.*?-----END CERTIFICATE-----\n",
                                    (realm.directory / config["credential"]).read_text(), re.S)[-1],
            "token": realm.cli("token", "create", "--role", "tenant-admin", "--tenant", "demo")}
        self.secrets = {**self.access, "master_key": os.urandom(32).hex() + "\n"}

    def __enter__(self):
        self.kubelet.mkdir()
        if self.contained:
            succeeded(run("mount", "--bind", self.kubelet, self.kubelet))
            succeeded(run("mount", "--make-private", "--make-shared", self.kubelet))
        for mode in "controller", "node", "mounter":
            self.start(mode)
        return self

    def __exit__(self, *failure):
        try:
            statuses = [self.stop(child) for child in self.running.values()]
        finally:
            janitor.sweep(self.kubelet)
            if self.contained:
                run("umount", "--lazy", self.kubelet)
        assert failure[0] or not any(statuses)

    def endpoint(self, mode):
        return self.directory / f"{mode}.sock"

    def start(self, mode):
        """Any that runs already is left running, and returned."""
        ready = self.directory / f"ready-{next(self.numbers)}"
        command = [BIN / "bulkhead-csi", mode, "--run-directory", self.run_directory]
        command += ["--ready-file", ready] if mode == "mounter" else [
            "--endpoint", f"unix://{self.endpoint(mode)}", "--node-id", "gpu-7", *self.options]
        if self.contained:
            command[:0] = ["unshare", "--mount", "--propagation", "unchanged", "--pid", "--fork",
                           "--mount-proc", sys.executable, HERE / "csi_container.py", self.kubelet]
        earlier = self.running.get(mode)
        child = self.running[mode] = Child(self.directory / f"{mode}.log", *command)
        child.wait_until(lambda: ready.exists() or listens(self.endpoint(mode)))
        return earlier

    def stop(self, child):
        if child.process.poll() is None:
            os.kill(children(child.pid)[0] if self.contained else child.pid, signal.SIGTERM)
        return child.wait()

    def kill(self, mode):
        kill_tree(self.running.pop(mode))

    def attempt(self, method, request):
        mode = "node" if method.startswith("Node/") else "controller"
        code, text, reply = self.caller(os.fspath(self.endpoint(mode)), method, request)
        return Code(code), text, reply

    def call(self, method, request, expect=Code.OK):
        """The reply, or the text of the failure that was expected. None leaves a field out."""
        code, text, reply = self.attempt(
            method, {key: value for key, value in request.items() if value is not None})
        assert code == expect, f"{method} gave {code.name}: {text}"
        return text if code else reply

    def control(self, method, expect=Code.OK, **fields):
        return self.call(f"Controller/{method}", {"secrets": self.secrets, **fields}, expect)

    def order(self, name, size=64 * MIB, **fields):
        return {"name": name, "capacity_range": {"required_bytes": size},
                "volume_capabilities": [capability()], "parameters": {"storageset": "default"},
                "secrets": self.secrets, **fields}

    def create(self, name, expect=Code.OK, **fields):
        reply = self.call("Controller/CreateVolume", self.order(name, **fields), expect)
        return reply if expect else reply["volume"]

    def staging(self, volume):
        path = self.kubelet / "plugins" / volume / "global mount"
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def staging_order(self, volume, **fields):
        return {"volume_id": volume, "staging_target_path": os.fspath(self.staging(volume)),
                "volume_capability": capability(), "secrets": self.secrets, **fields}

    def stage(self, volume, expect=Code.OK, **fields):
        reply = self.call("Node/NodeStageVolume", self.staging_order(volume, **fields), expect)
        return reply if expect else self.staging(volume)

    def unstage(self, volume, expect=Code.OK):
        return self.call("Node/NodeUnstageVolume", {
            "volume_id": volume, "staging_target_path": os.fspath(self.staging(volume))}, expect)

    def target(self, pod):
        (self.kubelet / pod).mkdir(exist_ok=True)
        return self.kubelet / pod / "mount"

    def publish(self, volume, pod, expect=Code.OK, **fields):
        reply = self.call("Node/NodePublishVolume", self.staging_order(
            volume, secrets=None, target_path=os.fspath(self.target(pod)), **fields), expect)
        return reply if expect else self.target(pod)

    def unpublish(self, volume, pod):
        self.call("Node/NodeUnpublishVolume",
                  {"volume_id": volume, "target_path": os.fspath(self.target(pod))})

    def statistics(self, volume, pod, expect=Code.OK):
        return self.call("Node/NodeGetVolumeStats",
                         {"volume_id": volume, "volume_path": os.fspath(self.target(pod))}, expect)

    def kept_files(self):
        return [path for path in (self.run_directory / "csi").rglob("*") if path.is_file()]
