"""`realm init` and the join commands at the packages' paths, each host a mount namespace.

tests/release/test_install.py does the same with packages and systemd.
"""

import contextlib
import json
import os
import pty
import shutil
import signal
import subprocess
import time

import pytest
from harness import BIN, Child, bulkhead, read_config, refused, run, succeeded, wait_until

USER = 64740
AS_USER = ("setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups")
MDS = ["127.0.0.1", "127.0.0.2", "127.0.0.3:7410"]
# The programs go to /opt, since that user may have no way into the build directory.
MAKE_HOST = f"""
mkdir -p "$1/etc" "$1/lib"
cp /etc/ld.so.cache "$1/etc"
echo bulkhead:x:{USER}:{USER}::/:/bin/false >"$1/etc/passwd"
mount --bind "$2" /opt
mount --bind "$1/lib" /var/lib
mount --bind "$1/etc" /etc
echo
exec cat
"""


class Host:
    def __init__(self, directory):
        self.directory = directory
        self.etc = directory / "etc/bulkhead"
        self.holder = subprocess.Popen(
            ["unshare", "--mount", "sh", "-ec", MAKE_HOST, "-", directory, BIN],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.holder.stdout.readline()
        self.enter = "nsenter", "--mount", f"--target={self.holder.pid}"
        self.children = []

    def run(self, *arguments, given=""):
        return run(*self.enter, "/opt/bulkhead", *arguments, input=given, umask=0o077)

    def cli(self, *arguments, given=""):
        return succeeded(self.run(*arguments, given=given))

    def refuses(self, *arguments, given=""):
        before = self.files()
        line = refused(self.run(*arguments, given=given))
        assert self.files() == before
        return line

    def repeats(self, *arguments, given=""):
        before = self.files()
        assert self.cli(*arguments, given=given).startswith("Nothing to do")
        assert self.files() == before

    def files(self):
        return {path: path.read_bytes() for path in self.etc.rglob("*") if path.is_file()}

    def start(self, name, *command):
        log = self.directory.with_name(f"{self.directory.name}-{name}.log")
        self.children.append(Child(log, *self.enter, *AS_USER, *command))

    def start_daemon(self, program, directory):
        self.start(program, f"/opt/bulkhead-{program}", "--config",
                   f"/etc/bulkhead/{directory}/config")

    def start_etcd(self):
        lines = (self.etc / "etcd/environment").read_text().splitlines()
        self.start("etcd", "env", *(line for line in lines if line[0] != "#"), "etcd")

    def close(self):
        for child in self.children:
            child.kill()
            child.wait()
        self.holder.communicate()


@pytest.fixture
def new_host(workspace):
    with contextlib.ExitStack() as stack:
        yield lambda name: stack.enter_context(contextlib.closing(Host(workspace / name)))


def changed(invitation, **members):
    return json.dumps({**json.loads(invitation), **members})


def join_mds(first, others):
    invitations = [first.cli("mds", "invite", address.split(":")[0]) for address in MDS[1:]]
    host, invitation = others[0], invitations[0]
    for bad, cause in [(invitation[:-40], "no whole invitation"),
                       (changed(invitation, etcd_authority="x"), "no whole invitation"),
                       (changed(invitation, address="a\nthreads = 1:1"), "no whole invitation"),
                       (changed(invitation, address="192.0.2.1:7400"), "not an address of this"),
                       (changed(invitation, version=2), "newer version")]:
        assert cause in host.refuses("mds", "join", given=bad)
    for other, own in zip(others, invitations):
        assert "systemctl" in other.cli("mds", "join", given=f"\ufeff{own}\r\n")
    host.repeats("mds", "join", given=invitation)
    assert "is kept" in host.refuses("mds", "join", given=invitations[1])
    foreign = changed(invitation, authority=json.loads(invitation)["etcd_authority"])
    assert "another realm's" in host.refuses("mds", "join", given=foreign)
    assert "is kept" in host.refuses("realm", "init", "--mds", MDS[0])
    assert "The realm is kept" in host.cli("realm", "init", "--mds", ",".join(MDS))
    assert (host.etc / "authority.pem").read_text() == (first.etc / "authority.pem").read_text()


def join_node(admin, host, name, address):
    token = admin.cli("node", "token", name)
    join = ("node", "join", "--listen", f"{address.split(':')[0]}:7401")
    if name == "store0":
        assert "mount the drive" in host.refuses(*join, "--targets", "/no/drive", given=token)
        assert "has files" in host.refuses(*join, "--targets", host.directory, given=token)
        assert "put commas" in host.refuses(*join, "--targets", "/var/lib/a", "/var/lib/b",
                                            given=token)
        (host.directory / "lib/empty").mkdir()
        (host.directory / "lib/link").symlink_to("empty")
        os.lchown(host.directory / "lib/link", USER, USER)
        assert "not root's" in host.refuses(*join, "--targets", "/var/lib/link", given=token)
    if name == "store1":
        (drive := host.directory / "lib/drive").mkdir()
        result = host.run(*join, "--targets", "/var/lib/drive/bulkhead", given=token)
        succeeded(result)
        assert ("root file system" in result.stderr) == (drive.stat().st_dev == os.stat("/").st_dev)
    assert "systemctl" in host.cli(*join, given=token)
    if name == "store0":
        host.repeats(*join, "--targets", "/var/lib/bulkhead/node", given=token)
        assert "add a drive" in host.refuses(*join, "--targets", "/var/lib/more", given=token)
    host.start_daemon("server", "node")


def test_a_lone_mds_grows_to_three_and_nodes_and_clients_join(new_host, workspace):
    first, *others = servers = [new_host(f"server{index}") for index in range(3)]
    admin = new_host("admin")
    init = ("realm", "init", "--mds")
    assert "not an address of this host" in first.refuses(*init, "192.0.2.1")
    assert "systemctl" in first.cli(*init, MDS[0])
    assert "runs alone" in first.refuses("mds", "invite", MDS[1])
    assert "first of several" in first.cli(*init, ",".join(MDS))
    first.repeats(*init, ",".join(MDS))
    assert "is kept" in first.refuses(*init, "127.0.0.1,a,b")
    assert "key_directory" not in read_config(first.etc / "config")
    assert (first.etc / "etcd/authority.pem").read_text() != \
        (first.etc / "authority.pem").read_text()
    join_mds(first, others)
    for host in servers:
        host.start_etcd()
        host.start_daemon("mds", "mds")

    invitation = first.cli("client", "invite", "--admin")
    assert "client join" in admin.refuses("mds", "join", given=invitation)
    admin.cli("client", "join", given=invitation)
    admin.repeats("client", "join", given=invitation)
    assert "belongs to a realm" in admin.refuses(*init, MDS[0])
    listed = json.loads(admin.cli("mds", "list", "--wait", "--json"))
    assert sorted(row["address"] for row in listed if row["up"]) == \
        ["127.0.0.1:7400", "127.0.0.2:7400", MDS[2]]

    names = [f"store{index}" for index in range(3)]
    for host, name, address in zip(servers, names, MDS):
        join_node(admin, host, name, address)
    admin.cli("node", "list", "--wait")
    admin.cli("storageset", "create", "fast", "--ec", "2+1", *names)
    admin.cli("tenant", "create", "acme")
    admin.cli("volume", "create", "acme/models", "--storageset", "fast")

    key, = (admin.etc / "keys").iterdir()
    right = key.read_text()
    key.write_text("7" * 64)
    assert "key" in admin.refuses("client", "invite", "acme/models")
    key.write_text(right)
    admin.cli("client", "invite", "acme/models", "--out", workspace / "invitation")
    invitation = (workspace / "invitation").read_text()
    assert "name a new directory" in admin.refuses("client", "join", given=invitation)
    join = ("client", "join", "/etc/bulkhead/models")
    assert "no whole" in admin.refuses(*join, given=changed(invitation, key_name="../key"))
    assert "bulkhead mount" in admin.cli(*join, given=invitation)
    assert "also an MDS" in others[1].run(*join, given=invitation).stderr
    tenant = ("--config", "/etc/bulkhead/models/config")
    admin.cli(*tenant, "bench", "/", "--library", "acme/models", "--workloads", "checkpoint",
              "--size", "256K", "--block-size", "64K")
    assert "no administrator's" in admin.refuses(*tenant, "client", "invite", "--admin")

    assert (workspace / "invitation").stat().st_mode & 0o777 == 0o600
    for path, content in {**first.files(), **others[0].files(), **admin.files()}.items():
        if b"PRIVATE KEY" in content or path.parent.name == "keys":
            shared = path.parent.name in ("mds", "node") or path.name == "key.pem"
            status = path.stat()
            assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == \
                ((0, USER, 0o640) if shared else (0, 0, 0o600)), path


@pytest.mark.soak
def test_a_realm_in_use_grows_to_four_mds_over_ipv6(new_host):
    addresses = [f"[fd74::{number}]" for number in range(1, 5)]
    for address in addresses:
        succeeded(run("ip", "address", "replace", address[1:-1], "dev", "lo", "nodad"))
    first, *others = [new_host(f"mds{index}") for index in range(4)]
    first.cli("realm", "init", "--mds", addresses[0])
    authority = (first.etc / "mds/authority").read_text()
    for late in ("mds/config", "config", "mds/credential"):  # as if it had been cut off
        (first.etc / late).unlink()
    first.cli("realm", "init", "--mds", addresses[0])
    assert (first.etc / "mds/authority").read_text() == authority
    first.start_daemon("mds", "mds")
    first.cli("mds", "list", "--wait")
    first.cli("tenant", "create", "acme")

    first.cli("realm", "init", "--mds", ",".join(addresses))
    first.children.pop().stop()
    for host, address in zip(others, addresses[1:]):
        host.cli("mds", "join", given=first.cli("mds", "invite", address))
    assert not (others[2].etc / "etcd/environment").exists()
    for host in (first, *others[:2]):
        host.start_etcd()
        host.start_daemon("mds", "mds")
    wait_until(lambda: f"{addresses[3]}:7400 has not joined"
               in first.run("mds", "list", "--wait", "--timeout", "0").stderr)
    others[2].start_daemon("mds", "mds")
    first.cli("mds", "list", "--wait")
    while first.children:
        first.children.pop().kill()
    assert "acme" in first.cli("tenant", "list")

    shutil.rmtree(first.etc)
    assert "earlier realm's data" in first.refuses("realm", "init", "--mds", addresses[0])


@pytest.mark.soak
def test_an_invited_host_gets_the_addresses_of_its_tenants_network(small_realm, workspace):
    small_realm.cli("tenant", "create", "acme")
    small_realm.cli("volume", "create", "acme/data", "--storageset", "default")
    network = small_realm.json("network", "create", "acme", "--vlan", "7", "--subnet",
                               "10.7.0.0/24")
    invitation = small_realm.cli("client", "invite", "acme/data")
    succeeded(bulkhead("client", "join", workspace / "host", input=invitation))
    assert read_config(workspace / "host/config")["mds"] == network["mds"][0]


def test_an_invitation_is_not_shown_on_a_terminal():
    controller, terminal = pty.openpty()
    result = subprocess.run([BIN / "bulkhead", "client", "invite", "--admin"], stdout=terminal,
                            stderr=subprocess.PIPE, text=True)
    os.close(terminal)
    os.close(controller)
    assert "holds secrets" in refused(result)


@pytest.mark.soak
@pytest.mark.parametrize("delay_sec", [0, 0.005, 0.02])
def test_realm_init_is_repeated_after_a_kill(new_host, delay_sec):
    first, *others = servers = [new_host(f"server{index}") for index in range(3)]
    init = ("realm", "init", "--mds", ",".join(MDS))
    process = subprocess.Popen([*first.enter, "/opt/bulkhead", *init], start_new_session=True)
    while process.poll() is None and not (first.directory / "lib/bulkhead/mds/realm").exists():
        pass
    time.sleep(delay_sec)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    first.cli(*init)
    for host, address in zip(others, MDS[1:]):
        host.cli("mds", "join", given=first.cli("mds", "invite", address))
    for host in servers:
        host.start_etcd()
        host.start_daemon("mds", "mds")
    first.cli("mds", "list", "--wait")
    first.cli("tenant", "create", "acme")
