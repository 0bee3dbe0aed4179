"""Several MDS on a real etcd: what programs and admins see when they fail, come and go."""

import contextlib
import fcntl
import math
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import janitor
from harness import (BIN, MIB, PATIENCE_SEC, Child, bulkhead, edit_config, free_address,
                     read_config, refused, run, succeeded, wait_until, write_synced)
from syscalls import outcome

PAIR = ("--servers", "2", "--ec", "1+1")
BUSY = "Resource temporarily unavailable"


@pytest.fixture
def trio(make_realm):
    return make_realm("--mds", "3", *PAIR)


class Worker:
    """Changes that fail, or leave a trace, if they are lost or applied twice."""

    def __init__(self, root, name):
        self.shared = root / "load"
        self.name = name
        self.rounds = 0
        self.busy_until = 0  # after that it only trickles, since the test is just waiting
        self.stopping = threading.Event()

    def run(self):
        while not self.stopping.wait(0.02 if time.monotonic() < self.busy_until else 0.4):
            label = f"{self.name}-{self.rounds}"
            (self.shared / f"{label}.new").mkdir()
            write_synced(self.shared / f"{label}.new/file", label.encode())
            (self.shared / f"{label}.new").rename(self.shared / label)
            with open(self.shared / "journal", "ab", buffering=0) as journal:
                journal.write(f"{label}\n".encode())
            self.rounds += 1


@contextlib.contextmanager
def held_files(first, second):
    """Locks, a waiter for one, a buffered write and an open file with no name must all survive."""
    data = os.urandom(100000)
    with contextlib.ExitStack() as stack:
        def opened(path, mode):
            return stack.enter_context(open(path, mode, buffering=0))

        pool = stack.enter_context(ThreadPoolExecutor(1))
        write_synced(first / "orphan", data)
        orphan = opened(second / "orphan", "rb")
        (first / "orphan").unlink()
        (first / "locked").touch()
        rival, waiter = opened(second / "locked", "r+b"), opened(second / "locked", "r+b")
        holder = opened(first / "locked", "r+b")
        fcntl.flock(holder, fcntl.LOCK_EX)
        fcntl.lockf(holder, fcntl.LOCK_EX, 10, 100)
        waiting = pool.submit(fcntl.flock, waiter, fcntl.LOCK_SH)
        buffered = opened(first / "buffered", "wb")
        buffered.write(data)
        yield
        buffered.write(data)
        os.fsync(buffered.fileno())
        assert (second / "buffered").read_bytes() == 2 * data
        assert orphan.read() == data
        assert outcome(fcntl.lockf, rival, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 105) == BUSY
        assert not waiting.done()
        holder.close()
        waiting.result(PATIENCE_SEC)


@contextlib.contextmanager
def load(realm):
    """Two busy mounts. Yields a function that returns once both have made more progress.

    They are at full speed for a moment after it, so a fault that follows it meets calls in flight.
    """
    other = realm.mount()
    (realm.mnt / "load").mkdir()
    workers = [Worker(realm.mnt, "a"), Worker(other.path, "b")]
    with ThreadPoolExecutor() as pool, held_files(realm.mnt, other.path):
        jobs = [pool.submit(worker.run) for worker in workers]

        def progress():
            for worker in workers:
                worker.busy_until = math.inf
            for worker, job in zip(workers, jobs):
                goal = worker.rounds + 2
                wait_until(lambda: worker.rounds >= goal or job.done() and job.result())
            for worker in workers:
                worker.busy_until = time.monotonic() + 0.3

        try:
            progress()
            yield progress
            progress()
        finally:
            for worker in workers:
                worker.stopping.set()
        for job in jobs:
            job.result()

    for log in (realm.client.log, other.log):
        assert "evicted" not in log.read_text()
    labels = sorted(f"{worker.name}-{n}" for worker in workers for n in range(worker.rounds))
    shared = realm.mount().path / "load"
    assert sorted(os.listdir(shared)) == sorted([*labels, "journal"])
    assert sorted((shared / "journal").read_text().split()) == labels
    assert all((shared / label / "file").read_text() == label for label in labels)


def members(realm):
    return {row["address"]: row for row in realm.json("mds", "list")}


def lead_everything(realm, chosen):
    realm.cli("mds", "resume", chosen.address)
    for mds in realm.all_mds:
        if mds.name != chosen.name:
            realm.cli("mds", "handover", mds.address)


def nodes_are_up(realm):
    return all(node["state"] == "up" for node in realm.json("node", "list"))


def families(mds):
    return mds.data / "families"


def kill(victim):
    victim.kill()


def freeze(victim):
    victim.freeze()


def wipe(victim):
    victim.kill()
    shutil.rmtree(victim.data)


def damage(victim):
    victim.kill()
    for path in families(victim).glob("*/volume-*/MANIFEST-*"):
        path.write_bytes(bytes(byte ^ 1 for byte in path.read_bytes()))


def test_programs_ride_through_the_loss_of_a_primary(trio):
    tenants = ["demo"]
    with load(trio) as progress:
        for fault in (kill, freeze, wipe, damage):
            # Often one MDS is the primary of both.
            for victim in {mds.name: mds for mds in (trio.primary(None), trio.primary())}.values():
                identity = (victim.data / "member").read_bytes()
                progress()
                fault(victim)
                progress()
                tenants.append(f"during-{len(tenants)}")
                trio.cli("tenant", "create", tenants[-1])
                wait_until(lambda: nodes_are_up(trio))
                assert victim.name not in (trio.primary().name, trio.primary(None).name)
                if fault is freeze:
                    victim.thaw()
                trio.up()
                wait_until(lambda: len(members(trio)) == 3)
                assert ((victim.data / "member").read_bytes() != identity) == (fault is wipe)
        wait_until(lambda: list(families(victim).glob("*.damaged")))
        lead_everything(trio, victim)
    assert [row["name"] for row in trio.json("tenant", "list")] == tenants


def test_all_die_at_once_and_a_thawed_primary_serves_nothing_stale(make_realm):
    realm = make_realm("--mds", "3", *PAIR, mds={"lease_ms": 2000})
    write_synced(realm.mnt / "file", b"old")
    for daemon in (realm.etcd, *realm.all_mds):
        daemon.kill()
    assert "cannot reach" in realm.refuses("status")
    realm.up()
    old = realm.primary()
    lead_everything(realm, old)
    sleeper = realm.mount()
    assert (sleeper.path / "file").read_bytes() == b"old"
    sleeper.freeze()
    old.freeze()
    write_synced(realm.mnt / "file", b"new")
    realm.cli("tenant", "create", "new")

    informed = [realm.etcd, *(mds for mds in realm.all_mds if mds.name != old.name)]
    for daemon in informed:
        daemon.freeze()
    old.thaw()
    sleeper.thaw()
    with ThreadPoolExecutor() as pool:
        tenants = pool.submit(realm.json, "tenant", "list")
        content = pool.submit(run, "cat", sleeper.path / "file")
        time.sleep(1.5)
        for daemon in informed:
            daemon.thaw()
        assert succeeded(content.result()) == "new"
        assert [row["name"] for row in tenants.result()] == ["demo", "new"]


def test_idle_clients_leave_a_frozen_primary_but_not_a_slow_one(make_realm):
    # With this lease, only the watch on the primary can end a connection within the test's time.
    realm = make_realm("--mds", "3", *PAIR, mds={"lease_ms": 600000, "client_timeout_ms": 600000})
    primary = realm.primary()
    lead_everything(realm, primary)
    other = realm.mount()
    with held_files(realm.mnt, other.path):
        realm.etcd.freeze()  # so that none can take over
        primary.freeze()
        time.sleep(2)
        assert "warning" not in other.log.read_text()
        realm.etcd.thaw()
        wait_until(lambda: "connected to the MDS again" in other.log.read_text())
        assert "another MDS has taken the volume over" in other.log.read_text()
    primary.thaw()


def test_spread_handover_and_the_life_of_volumes(trio):
    def stored_bytes():
        return sum(trio.servers[0].packs().values())

    def primaries():
        return sorted(row["primaries"] for row in members(trio).values())

    wait_until(lambda: primaries() == [0, 1, 1])
    volumes = [f"demo/v{n}" for n in range(4)]
    for volume in volumes:
        trio.cli("volume", "create", volume, "--storageset", "default")
    wait_until(lambda: primaries()[0] > 0 and trio.in_sync())
    wait_until(lambda: sum(primaries()) == 6 and
               all(row["copies"] == 6 for row in members(trio).values()))

    host = trio.primary(None)
    away = next(volume for volume in volumes if trio.primary(volume).name != host.name)
    mount = trio.mount(volume=away)
    write_synced(mount.path / "kept", os.urandom(4 * MIB))
    host.kill()
    write_synced(mount.path / "removed", os.urandom(4 * MIB))
    assert [row["volume"] for row in trio.json("client", "list", away)] == [away]
    assert "mounted" in trio.refuses("volume", "delete", away, "--force")
    (mount.path / "removed").unlink()
    assert mount.unmount() == 0
    wait_until(lambda: stored_bytes() < 6 * MIB)
    assert stored_bytes() >= 4 * MIB
    family = f"families/family-{trio.json('volume', 'show', away)['family']:016x}"
    trio.cli("volume", "delete", away, "--force")
    wait_until(lambda: stored_bytes() < MIB)
    trio.up()  # one that missed the deletion
    wait_until(lambda: not any((mds.data / family).exists() for mds in trio.all_mds))
    assert "no volume" in trio.refuses("mount", away, mount.path)

    leader = next(mds for mds in trio.all_mds if mds.name != host.name)
    trio.cli("mds", "handover", leader.address)
    row = trio.json("mds", "show", leader.address)
    assert (row["state"], row["primaries"], row["up"]) == ("standby", 0, True)
    trio.cli("mds", "resume", leader.address)
    wait_until(lambda: members(trio)[leader.address]["primaries"] > 0)


@pytest.mark.soak
def test_add_and_remove(trio, workspace):
    first, second, third = trio.all_mds
    address, home = free_address(), workspace / "extra"
    add = ("mds", "add", "--out", home, "--listen")
    assert "is running at" in trio.refuses(*add, first.address)
    assert "others can reach" in trio.refuses(*add, "0.0.0.0:7400")
    assert "not the readable config" in trio.refuses(*add, address, trio.config)
    assert "no MDS at" in trio.refuses("mds", "remove", address)
    trio.cli(*add, address)
    assert "exists" in trio.refuses(*add, address)
    assert all((home / name).stat().st_mode & 0o777 == 0o600
               for name in ("authority", "credential"))

    with load(trio) as progress:
        extra = Child(workspace / "extra.log", BIN / "bulkhead-mds", "--config", home / "config")
        extra.wait_until(lambda: address in members(trio))
        progress()
        trio.cli("mds", "remove", first.address)
        first.stop()
        progress()
        wait_until(trio.in_sync)
        progress()
        second.kill()
        trio.cli("mds", "remove", second.address)
        assert "two other MDS" in trio.refuses("mds", "remove", third.address)
        # No config file names the one that is left to lead.
        trio.cli("mds", "handover", third.address)
        assert "no other MDS" in trio.refuses("mds", "handover", address)
    wait_until(lambda: {name: row["copies"] for name, row in members(trio).items()} ==
               {third.address: 2, address: 2})
    trio.down()
    extra.stop()


def test_without_etcd_and_after_its_loss(trio):
    with load(trio) as progress:
        trio.etcd.kill()
        wait_until(lambda: trio.json("mds", "show")["etcd_fault"])
        assert "nothing can fail over" in trio.run("mds", "list").stderr
        progress()
        trio.cli("tenant", "create", "without")
        assert trio.mount().unmount() == 0
        assert "etcd" in trio.refuses("mds", "handover", trio.mds.address)

        shutil.rmtree(trio.etcd.data)
        assert "rebuild-etcd --members 3" in trio.refuses("local", "up", trio.directory)
        progress()
        wait_until(lambda: "does not know the realm" in trio.json("mds", "show")["etcd_fault"])
        assert "all but one" in trio.refuses("mds", "rebuild-etcd", "--members", "5")
        assert "--force" in trio.refuses("mds", "rebuild-etcd", "--members", "1")
        wait_until(lambda: trio.run("mds", "rebuild-etcd", "--members", "3").returncode == 0)
        trio.up()
        primary = trio.primary()
        progress()
        primary.kill()
    trio.cli("tenant", "show", "without")


def test_a_lone_mds_grows_to_three(make_realm, workspace):
    realm = make_realm(*PAIR)
    assert [row["state"] for row in realm.json("mds", "list")] == ["alone"]
    assert realm.primary().name == "mds-0"
    assert "runs alone" in realm.refuses("mds", "handover", realm.mds.address)
    assert "runs alone" in realm.refuses("mds", "add", "--listen", "a:1", "--out", workspace / "x")
    grow = ("local", "up", realm.directory, "--mds", "3")
    for command in (grow, ("local", "up", workspace / "x", "--mds", "3")):
        assert "etcd-server" in refused(bulkhead(*command, env={"PATH": str(workspace)}))
    assert not (workspace / "x").exists()
    assert "mds = 1\n" in (realm.directory / "local-realm").read_text()

    with load(realm) as progress:
        realm.cli(*grow)
        before = {daemon.name: daemon.pid for daemon in realm.daemons}
        realm.up()
        assert sorted(janitor.daemons(realm.directory / "etcd")) == [before["etcd"]]
        assert {daemon.name: daemon.pid for daemon in realm.daemons} == before
        progress()
        realm.mds.kill()
        progress()
        wait_until(lambda: nodes_are_up(realm))
    assert "cannot shrink" in realm.refuses("local", "up", realm.directory, "--mds", "2")

    realm.down()
    assert not janitor.daemons(realm.directory)
    for mds in realm.all_mds:
        shutil.rmtree(mds.data)
    assert "all its copies" in realm.refuses("local", "up", realm.directory)


def certify(directory, name, *options):
    succeeded(run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                  "ec_paramgen_curve:P-256", "-nodes", "-days", "1", "-subj", f"/CN={name}",
                  "-keyout", f"{name}.key", "-out", f"{name}.pem", *options, cwd=directory))


def test_a_realm_by_hand_with_tls_to_etcd(workspace):
    certify(workspace, "ca")
    for name in ("etcd", "mds"):
        certify(workspace, name, "-CA", "ca.pem", "-CAkey", "ca.key", "-addext",
                "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE")
    url, peer = f"https://{free_address()}", f"http://{free_address()}"
    etcd = Child(workspace / "etcd.log", "etcd", "--data-dir", workspace / "etcd-data",
                 "--listen-client-urls", url, "--advertise-client-urls", url,
                 "--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer,
                 "--initial-cluster", f"default={peer}", "--client-cert-auth",
                 "--trusted-ca-file", workspace / "ca.pem", "--cert-file", workspace / "etcd.pem",
                 "--key-file", workspace / "etcd.key")
    home = workspace / "realm"
    configs = [home / f"mds-{index}/config" for index in range(3)]

    def cli(*arguments):
        return bulkhead("--config", home / "config", *arguments)

    def start(index):
        return Child(workspace / f"mds-{index}.log", BIN / "bulkhead-mds", "--config",
                     configs[index])

    succeeded(bulkhead("realm", "init", home, "--listen", free_address()))
    edit_config(configs[0], etcd=url, etcd_authority=workspace / "ca.pem")
    succeeded(run(BIN / "bulkhead-mds", "--init", "--config", configs[0]))
    etcd.wait_until(lambda: "serving client requests" in etcd.log.read_text())
    stranger = start(0)
    stranger.wait_until(lambda: "nothing can fail over" in cli("mds", "list").stderr)
    assert "127.0.0.1" not in cli("mds", "list").stdout
    stranger.stop()

    edit_config(configs[0], etcd_certificate=workspace / "mds.pem", etcd_key=workspace / "mds.key")
    for config in configs[1:]:
        succeeded(cli("mds", "add", "--listen", free_address(), "--out", config.parent))
    edit_config(home / "config", mds=",".join(read_config(config)["listen"] for config in configs))
    servers = [start(index) for index in range(3)]
    wait_until(lambda: (result := cli("mds", "list")).stdout.count("yes") == 3
               and not result.stderr)
    succeeded(cli("tenant", "create", "acme"))
    servers[0].kill()
    assert "acme" in succeeded(cli("tenant", "list"))
    for child in (*servers[1:], etcd):
        child.stop()
