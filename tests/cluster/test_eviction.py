"""Clients that freeze, die or are evicted, and what the others and their own programs see."""

import contextlib
import errno
import fcntl
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import MIB, SMALL, edit_config, fsync_path, wait_until, write_synced
from syscalls import outcome

EIO = os.strerror(errno.EIO)


@pytest.fixture
def realm(make_realm):
    return make_realm(*SMALL, mds={"lease_ms": 2000})


@contextlib.contextmanager
def doomed(path):
    """A descriptor whose close must report the loss too."""
    fd = os.open(path, os.O_RDWR)
    try:
        yield fd
    finally:
        assert outcome(os.close, fd) == EIO


def hold_back_commits(realm):
    for server in realm.servers:
        server.freeze()


def let_commits_go(realm):
    for server in realm.servers:
        server.thaw()


def test_a_frozen_client_is_passed_over_and_then_overwrites_nothing(realm):
    sleeper = realm.mount()
    write_synced(sleeper.path / "file", b"synced")
    with doomed(sleeper.path / "file") as fd, open(sleeper.path / "file", "rb", 0) as bystander:
        fcntl.flock(fd, fcntl.LOCK_EX)
        hold_back_commits(realm)
        os.pwrite(fd, b"stale data", 0)
        (sleeper.path / "never committed").mkdir()
        sleeper.freeze()
        let_commits_go(realm)
        try:
            with open(realm.mnt / "file", "r+b", 0) as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                assert file.read() == b"synced"
                os.pwrite(file.fileno(), b"newer!", 0)
        finally:
            sleeper.thaw()

        assert outcome(os.pwrite, fd, b"late", 0) == EIO
        assert [outcome(os.fsync, fd) for _ in range(2)] == [EIO, EIO]
        assert bystander.read() == b"newer!"
    assert outcome(fsync_path, sleeper.path) == EIO
    assert "not yet synced are lost: this client was evicted" in sleeper.log.read_text()

    write_synced(sleeper.path / "after", b"it has joined again")
    fsync_path(sleeper.path)
    assert sleeper.unmount() == 0
    realm.remount()
    assert sorted(os.listdir(realm.mnt)) == ["after", "file"]
    assert (realm.mnt / "file").read_bytes() == b"newer!"


def test_a_pause_that_hinders_nobody_loses_nothing(realm):
    with open(realm.mnt / "file", "wb", 0) as file:
        file.write(b"buffered")
        realm.client.freeze()
        time.sleep(3)
        realm.client.thaw()
        os.fsync(file.fileno())
    realm.remount()
    assert (realm.mnt / "file").read_bytes() == b"buffered"


def test_an_admin_evicts_a_lock_holder(realm):
    other = realm.mount()
    write_synced(realm.mnt / "file", b"data")
    with doomed(other.path / "file") as fd, open(realm.mnt / "file", "r+b") as file:
        fcntl.lockf(fd, fcntl.LOCK_EX, 10, 5)
        [holder] = [client for client in realm.json("client", "list") if client["locks"]]
        assert holder["mount_point"] == str(other.path)
        assert holder["locks"][0]["pid"] == os.getpid()
        realm.cli("client", "evict", "demo/data", str(holder["id"]))
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        wait_until(lambda: "evicted" in other.log.read_text())
        assert outcome(os.pwrite, fd, b"without the lock", 0) == EIO
    assert (other.path / "file").read_bytes() == b"data"


def test_a_dead_host_frees_its_locks(realm):
    other = realm.mount()
    write_synced(realm.mnt / "file", b"data")
    fd = os.open(other.path / "file", os.O_RDWR)
    fcntl.flock(fd, fcntl.LOCK_EX)
    other.kill()
    outcome(os.close, fd)
    with open(realm.mnt / "file") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert file.read() == "data"


def test_buffered_work_and_leases_survive_a_restart_of_the_mds(realm):
    other = realm.mount()
    write_synced(realm.mnt / "cached", b"old")
    assert (other.path / "cached").read_bytes() == b"old"
    (realm.mnt / "dir").mkdir()
    realm.mds.kill()
    (realm.mnt / "dir/made while away").write_bytes(b"x" * MIB)
    realm.up()
    (realm.mnt / "cached").write_bytes(b"newer")
    assert (other.path / "cached").read_bytes() == b"newer"
    assert (other.path / "dir/made while away").read_bytes() == b"x" * MIB


def test_a_shorter_lease_time_breaks_no_earlier_promise(make_realm):
    realm = make_realm(*SMALL, mds={"lease_ms": 30000})
    other = realm.mount()
    other.freeze()
    try:
        realm.mds.kill()
        edit_config(realm.mds.config, lease_ms=1000)
        with ThreadPoolExecutor(1) as pool:
            restarted = pool.submit(realm.up)
            time.sleep(3)
            other.thaw()
            restarted.result()
    finally:
        other.thaw()
    write_synced(other.path / "file", b"still a client")
    assert "evicted" not in realm.mds.log.read_text()


def test_a_crash_leaves_a_prefix_and_no_renamed_file_without_its_data(realm):
    for index in range(1500):
        (realm.mnt / "partial").write_bytes(b"%d" % index * 500)
        os.rename(realm.mnt / "partial", realm.mnt / str(index))
        if index == 100:
            fsync_path(realm.mnt)
    realm.client.kill()
    realm.up()
    kept = sorted(int(name) for name in os.listdir(realm.mnt) if name != "partial")
    assert kept == list(range(len(kept))) and len(kept) > 100
    assert all((realm.mnt / str(index)).read_bytes() == b"%d" % index * 500 for index in kept)


@pytest.mark.parametrize("options, flags", [(["--commit-on-close"], 0), ([], os.O_DSYNC)])
def test_close_or_a_synchronous_write_commits(realm, options, flags):
    writer = realm.mount(*options)
    fd = os.open(writer.path / "file", os.O_WRONLY | os.O_CREAT | flags)
    os.write(fd, b"kept")
    os.close(fd)
    writer.kill()
    assert (realm.mnt / "file").read_bytes() == b"kept"
