"""Faults in and around the MDS, and how far each may reach."""

import contextlib
import errno
import fcntl
import os
import resource
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import control
from harness import MIB, run, succeeded, wait_until, write_synced
from syscalls import outcome

PAIR = ("--servers", "2", "--ec", "1+1")


@pytest.fixture
def realm(make_realm):
    return make_realm(*PAIR)


def test_polling_gets_a_dead_hosts_lock(make_realm):
    realm = make_realm(*PAIR, mds={"lease_ms": 2000, "client_timeout_ms": 3600000})
    other = realm.mount()
    write_synced(realm.mnt / "file", b"data")
    fd = os.open(other.path / "file", os.O_RDONLY)
    fcntl.flock(fd, fcntl.LOCK_EX)
    with open(realm.mnt / "file") as file:
        other.kill()
        outcome(os.close, fd)
        wait_until(lambda: outcome(fcntl.flock, file, fcntl.LOCK_EX | fcntl.LOCK_NB) is None)
    assert "another wanted its lock" in realm.mds.log.read_text()


def test_a_storage_outage_evicts_nobody(make_realm):
    realm = make_realm(*PAIR, mds={"lease_ms": 1000})
    other = realm.mount()
    realm.servers[0].stop()
    (realm.mnt / "closed").write_bytes(b"y" * 100000)
    with ThreadPoolExecutor(1) as pool:
        status = pool.submit(os.stat, other.path / "closed")
        try:
            wait_until(lambda: "kept others waiting" in realm.mds.log.read_text())
            time.sleep(2)
        finally:
            realm.up()
        assert status.result().st_size == 100000
    assert (other.path / "closed").read_bytes() == b"y" * 100000
    log = realm.mds.log.read_text()
    assert log.count("bulkhead client evict") == 1 and "evicted" not in log


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def write_second_volume(realm, data):
    """Returns the directory of its family."""
    realm.cli("volume", "create", "demo/second", "--storageset", "default")
    mount = realm.mount(volume="demo/second")
    write_synced(mount.path / "file", data)
    assert mount.unmount() == 0
    family = realm.json("volume", "show", "demo/second")["family"]
    return realm.mds.data / f"families/family-{family:016x}"


@pytest.mark.parametrize("damaged", ["log-*", "volume-*/MANIFEST-*"])
def test_a_damaged_volume_stops_alone_and_keeps_its_data(make_realm, workspace, damaged):
    realm = make_realm(*PAIR, server={"sweep_interval_sec": 1})
    data = os.urandom(MIB)
    family = write_second_volume(realm, data)
    realm.mds.kill()
    [path] = family.glob(damaged)
    offset = 2 * 4096 + 60 if damaged == "log-*" else 20
    flip(path, offset)
    before = contents(family)
    realm.up()

    write_synced(realm.mnt / "file", b"the others run")
    volume = realm.json("volume", "show", "demo/second")
    assert volume["state"] == "stopped" and family.name in volume["cause"]
    assert [row["state"] for row in realm.json("volume", "list")] == ["running", "stopped"]
    status = realm.json("status")
    assert not status["protected"]
    assert [row["cause"] for row in status["stopped_volumes"]] == [volume["cause"]]
    assert "fully protected" not in realm.cli("status")
    (workspace / "mount").mkdir()
    for output in (realm.cli("status"), realm.cli("volume", "list"),
                   realm.cli("volume", "show", "demo/second"), realm.refuses("status", "--wait"),
                   realm.refuses("mount", "demo/second", workspace / "mount")):
        assert volume["cause"][:150] in output
    wait_until(lambda: all(family.name in server.log.read_text() for server in realm.servers))

    realm.down()
    assert contents(family) == before
    flip(path, offset)
    realm.up()
    assert (realm.mount(volume="demo/second").path / "file").read_bytes() == data


def test_a_stopped_volume_is_deleted_only_by_force(realm):
    family = write_second_volume(realm, b"data")
    realm.down()
    assert [path.stat().st_size for path in family.glob("log-*")] == [4096]
    shutil.rmtree(family / "family")
    realm.up()
    assert "--force" in realm.refuses("volume", "delete", "demo/second")
    assert "--snapshots" in realm.refuses("volume", "delete", "demo/second", "--force")
    realm.cli("volume", "delete", "demo/second", "--force", "--snapshots")
    assert not family.exists()
    assert realm.json("status", "--wait")["stopped_volumes"] == []


def test_idle_connections_leave_descriptors_for_the_stores(realm):
    resource.prlimit(realm.mds.pid, resource.RLIMIT_NOFILE, (256, 256))
    [log] = realm.mds.data.glob("families/*/log-*")
    with contextlib.ExitStack() as connections:
        for _ in range(300):
            connections.enter_context(control.connect(realm.mds))
        for index in range(300):
            write_synced(realm.mnt / str(index), b"x")
        wait_until(lambda: not log.exists())
        assert realm.json("status")["protected"]
    assert os.strerror(errno.EMFILE) not in realm.mds.log.read_text()


@pytest.fixture
def cramped_realm(realm, workspace):
    """Its MDS has a file system of 64 MiB."""
    realm.down()
    realm.mds.data.rename(workspace / "mds-data")
    realm.mds.data.mkdir()
    succeeded(run("mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", realm.mds.data))
    try:
        shutil.copytree(workspace / "mds-data", realm.mds.data, dirs_exist_ok=True)
        realm.up()
        yield realm
    finally:
        run("umount", "--lazy", realm.mds.data)


def test_a_nearly_full_mds_refuses_growth_but_no_commit(cramped_realm):
    realm, no_space = cramped_realm, os.strerror(errno.ENOSPC)
    other = realm.mount()
    write_synced(realm.mnt / "old", b"old")
    assert realm.json("status")["mds_fault"] is None
    with open(realm.mnt / "file", "wb", 0) as file:
        file.write(b"accepted")
        filler = realm.mds.data / "filler"
        filler.write_bytes(bytes(shutil.disk_usage(realm.mds.data).free - 6 * MIB))
        os.fsync(file.fileno())
        assert outcome(file.write, b"refused") == no_space
    assert (other.path / "file").read_bytes() == b"accepted"
    assert outcome(os.mkdir, other.path / "directory") == no_space
    assert "nearly full" in realm.cli("status")
    assert "nearly full" in realm.json("status")["mds_fault"]
    assert "nearly full" in realm.refuses("volume", "create", "demo/new", "--storageset", "default")
    os.unlink(other.path / "old")

    filler.unlink()
    wait_until(lambda: outcome(write_synced, realm.mnt / "file", b"room again") is None)
    assert realm.json("status")["mds_fault"] is None
