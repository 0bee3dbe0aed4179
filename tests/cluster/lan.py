"""Tenants' hosts, each a network namespace at the far end of a veth."""

import concurrent.futures
import contextlib
import itertools
import json
import os
import subprocess

import syscalls
from harness import BIN, Child, edit_config, is_mounted, run, succeeded, wait_until

NUMBERS = itertools.count()


def ip(words):
    return succeeded(run("ip", *words.split()))


def addresses(device):
    return {entry["local"] for link in json.loads(ip(f"-json address show dev {device}"))
            for entry in link["addr_info"] if entry["scope"] != "link"}


class Host:
    """Its own end of the wire is eth0, and the end in this namespace is `port`."""

    def __init__(self):
        self.holder = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec cat"],
                                       stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.holder.stdout.readline()
        self.namespace = f"/proc/{self.holder.pid}/ns/net"
        self.enter = "nsenter", f"--net={self.namespace}"
        self.port = f"port{next(NUMBERS)}"
        ip(f"link add name {self.port} up type veth peer name eth0 netns {self.holder.pid}")
        self.ip("link set eth0 up")

    def close(self):
        ip(f"link delete {self.port}")
        self.holder.communicate()

    def ip(self, words):
        return succeeded(run(*self.enter, "ip", *words.split()))

    def call(self, function, *arguments):
        """A socket that it makes stays on this host."""
        def inside():
            with open(self.namespace) as namespace:
                syscalls.check(syscalls.LIBC.setns(namespace.fileno(), syscalls.NEW_NETWORK))
            return function(*arguments)
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            return thread.submit(inside).result()


@contextlib.contextmanager
def hosts(count):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(contextlib.closing(Host())) for _ in range(count)]


def await_ready(realm, tenant):
    def shown():
        network = realm.json("network", "show", tenant)
        return network if {host["state"] for host in network["hosts"]} == {"ready"} else None
    return wait_until(shown)


def onboard(realm, tenant, *options):
    """A tenant with a network and a volume. Returns the config for its hosts."""
    realm.cli("tenant", "create", tenant)
    network = realm.json("network", "create", tenant, *options)
    realm.cli("volume", "create", f"{tenant}/data", "--storageset", "default")
    config = realm.config.with_name(f"{tenant}.config")
    realm.cli("volume", "credential", f"{tenant}/data", "--out", config.with_suffix(".pem"))
    config.write_text(realm.config.read_text())
    edit_config(config, credential=config.with_suffix(".pem"), mds=",".join(network["mds"]))
    return config


def mount_command(config, enter=()):
    path = config.parent.with_name(f"{config.stem}-mount-{next(NUMBERS)}")
    path.mkdir()
    return path, (*enter, BIN / "bulkhead", "--config", config, "mount", "--foreground",
                  f"{config.stem}/data", path)


@contextlib.contextmanager
def mounted(config, enter=()):
    path, command = mount_command(config, enter)
    client = Child(path.with_suffix(".log"), *command)
    client.wait_until(lambda: is_mounted(path))
    yield path
    succeeded(run("fusermount3", "-u", path))
    assert client.wait() == 0


def assert_own_namespace():
    assert os.readlink("/proc/thread-self/ns/net") != os.readlink(f"/proc/{os.getppid()}/ns/net")
