"""Writes that were accepted and then lost are reported, and are never published in silence."""

import errno
import os
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import MIB, SMALL, Child, edit_config, fsync_path, run, wait_until, write_synced
from syscalls import outcome

EIO = os.strerror(errno.EIO)


def lose(realm, mount, path):
    """Writes and closes a file, and has the client evicted before it can commit."""
    for server in realm.servers:
        server.freeze()
    path.write_bytes(b"new" * 1000)
    evict(realm, mount)


def evict(realm, mount):
    """Also thaws the servers."""
    [client] = [client for client in realm.json("client", "list") if client["pid"] == mount.pid]
    realm.cli("client", "evict", "demo/data", str(client["id"]))
    wait_until(lambda: "evicted" in mount.log.read_text())
    for server in realm.servers:
        server.thaw()


@pytest.mark.parametrize("published", ["step.tmp/rank/weights", "step.tmp"])
def test_a_rename_does_not_publish_lost_writes(make_realm, published):
    realm = make_realm(*SMALL)
    mount = realm.mount()
    (mount.path / "step.tmp/rank").mkdir(parents=True)
    write_synced(mount.path / "step.tmp/rank/weights", b"")
    lose(realm, mount, mount.path / "step.tmp/rank/weights")
    for _ in range(2):
        assert outcome(os.rename, mount.path / published, mount.path / "final") == EIO
    assert [outcome(fsync_path, mount.path / "step.tmp/rank") for _ in range(2)] == [EIO, None]
    assert os.listdir(realm.mnt) == ["step.tmp"]


def test_a_copy_does_not_publish_lost_writes_until_they_are_reported(make_realm):
    realm = make_realm(*SMALL)
    mount = realm.mount()
    write_synced(mount.path / "weights.tmp", b"")
    lose(realm, mount, mount.path / "weights.tmp")
    assert outcome(shutil.move, mount.path / "weights.tmp", mount.path / "weights") == EIO
    assert os.listdir(realm.mnt) == ["weights.tmp"]
    assert EIO in run("sync", mount.path / "weights.tmp").stderr
    os.rename(mount.path / "weights.tmp", mount.path / "empty")


def test_a_loss_in_a_contended_directory_reaches_those_above(make_realm):
    realm = make_realm(*SMALL)
    mount = realm.mount()
    (mount.path / "step.tmp/ranks").mkdir(parents=True)
    for index in range(10):
        write_synced((realm.mnt, mount.path)[index % 2] / f"step.tmp/ranks/{index}", b"")
    lose(realm, mount, mount.path / "step.tmp/ranks/weights")
    assert outcome(os.rename, mount.path / "step.tmp", mount.path / "step") == EIO
    assert outcome(fsync_path, mount.path) == EIO


def test_an_fsync_fails_if_the_rename_that_it_waited_for_is_lost(make_realm):
    realm = make_realm(*SMALL)
    mount = realm.mount()
    (mount.path / "step.tmp").mkdir()
    write_synced(mount.path / "step.tmp/weights", b"synced")
    with open(mount.path / "step.tmp/weights") as file, ThreadPoolExecutor(1) as pool:
        for server in realm.servers:
            server.freeze()
        (mount.path / "in the way").write_bytes(b"x")
        os.rename(mount.path / "step.tmp", mount.path / "step")
        syncing = pool.submit(outcome, os.fsync, file.fileno())
        time.sleep(1)
        evict(realm, mount)
        assert syncing.result() == EIO
    assert not (realm.mnt / "step").exists()


def test_a_loss_outlasts_a_full_cache(make_realm):
    realm = make_realm(*SMALL)
    edit_config(realm.config, memory_limit="128M")
    mount = realm.mount()
    write_synced(mount.path / "file", b"")
    lose(realm, mount, mount.path / "file")
    for index in range(700):
        (mount.path / str(index)).touch()
        os.setxattr(mount.path / str(index), "user.filler", b"x" * 60000)
    time.sleep(2.5)  # until they are committed and the kernel's timeouts have passed
    (mount.path / "one more").touch()
    assert outcome(fsync_path, mount.path / "file") == EIO


def test_a_full_storageset_keeps_the_old_checkpoint(make_realm):
    realm = make_realm(*SMALL, server={"target_capacity": "24M"})
    write_synced(realm.mnt / "checkpoint", b"old")
    other = realm.mount()
    status = os.statvfs(realm.mnt)
    write_synced(other.path / "filler", bytes(status.f_bavail * status.f_frsize - 6 * MIB))

    def save():
        (realm.mnt / "new").write_bytes(bytes(16 * MIB))
        os.rename(realm.mnt / "new", realm.mnt / "checkpoint")
        fsync_path(realm.mnt)

    assert outcome(save) in (os.strerror(errno.ENOSPC), EIO)
    assert (other.path / "checkpoint").read_bytes() == b"old"
    os.unlink(realm.mnt / "filler")
    wait_until(lambda: outcome(save) is None)
    assert (other.path / "checkpoint").stat().st_size == 16 * MIB


def test_fsync_covers_the_path_and_the_other_writers(make_realm):
    realm = make_realm(*SMALL, mds={"lease_ms": 2000})
    first, second = realm.mount(), realm.mount()
    write_synced(realm.mnt / "shared", b"......")
    descriptors = [os.open(mount.path / "shared", os.O_WRONLY) for mount in (first, second)]
    for offset in range(6):
        os.pwrite(descriptors[offset % 2], b"%d" % offset, offset)
    os.fsync(descriptors[0])
    second.kill()
    for fd in descriptors:
        outcome(os.close, fd)

    (first.path / "run/step.tmp").mkdir(parents=True)
    write_synced(first.path / "run/step.tmp/file", b"x")
    os.rename(first.path / "run/step.tmp", first.path / "run/step")
    fsync_path(first.path / "run/step/file")
    first.kill()
    assert (realm.mnt / "shared").read_bytes() == b"012345"
    assert os.listdir(realm.mnt / "run") == ["step"]


SAVER = """
import ctypes, os, signal, sys
signal.signal(signal.SIGTERM, lambda *_: None)
fd = os.open(sys.argv[1], os.O_WRONLY)
os.write(fd, b"last words")
print("syncing", flush=True)
sys.exit(ctypes.CDLL(None).fsync(fd))
"""


def test_a_handled_signal_does_not_fail_an_fsync(make_realm, workspace):
    realm = make_realm(*SMALL)
    write_synced(realm.mnt / "file", b"x")
    realm.mds.freeze()
    try:
        saver = Child(workspace / "saver.log", sys.executable, "-c", SAVER, realm.mnt / "file")
        saver.wait_until(lambda: "syncing" in saver.log.read_text())
        for _ in range(5):
            time.sleep(0.1)
            saver.process.send_signal(signal.SIGTERM)
    finally:
        realm.mds.thaw()
    assert saver.wait() == 0
