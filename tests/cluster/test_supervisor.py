"""A mount outlives its daemon: what programs see across an upgrade and across a crash."""

import contextlib
import errno
import fcntl
import mmap
import os
import random
import signal
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import MIB, SMALL, fsync_path, wait_until, write_synced
from syscalls import errno_of

# In a mount namespace of its own, where only the bind mount is left. It answers each line.
BOUND_WRITER = r"""
import os, subprocess, sys
mount, bound = sys.argv[1:]
subprocess.run(["mount", "--bind", mount + "/job", bound], check=True)
subprocess.run(["umount", mount], check=True)
os.chdir(bound)
log = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
count = 0
for line in sys.stdin:
    for _ in range(int(line)):
        os.write(log, b"%d\n" % count)
        os.fsync(log)
        count += 1
    print(count, flush=True)
"""


def upgrade(realm, mount=None):
    path, client = (mount.path, mount) if mount else (realm.mnt, realm.client)
    before, supervisor = client.pid, client.supervisor.pid
    done, = realm.json("client", "upgrade", path)
    assert done["mount_point"] == str(path)
    assert done["pid"] == client.pid != before
    assert client.supervisor.pid == supervisor


def test_a_writer_behind_a_bind_mount_survives_an_upgrade_and_a_kill(small_realm, workspace):
    realm = small_realm
    (realm.mnt / "job").mkdir()
    (workspace / "bound").mkdir()
    with subprocess.Popen(["unshare", "--mount", "--propagation", "private", sys.executable, "-c",
                           BOUND_WRITER, realm.mnt, workspace / "bound"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, text=True, bufsize=1) as writer:
        def write(count):
            print(count, file=writer.stdin)
            return int(writer.stdout.readline())

        written = write(1)
        with ThreadPoolExecutor(1) as pool:
            upgrading = pool.submit(upgrade, realm)
            while not upgrading.done():
                written = write(20)
            upgrading.result()
        os.kill(realm.client.pid, signal.SIGKILL)
        assert write(20) == written + 20
    assert writer.returncode == 0
    realm.remount()
    assert (realm.mnt / "job/log").read_text().split() == [str(n) for n in range(written + 20)]


def range_lock(fd, command, start):
    return errno_of(fcntl.fcntl, fd, command, struct.pack("hhqqi", fcntl.F_WRLCK, 0, start, 10, 0))


def test_what_programs_hold_goes_from_daemon_to_daemon(small_realm):
    realm, here = small_realm, small_realm.mnt
    there = realm.mount().path
    data = random.Random(1).randbytes(MIB)
    names = {f"name-{number:04}" for number in range(1500)}
    (here / "many").mkdir()
    for name in names:
        (here / "many" / name).touch()
    for name in ("removed", "mapped", "read", "locked", "awaited"):
        write_synced(here / name, data)
    realm.cli("snapshot", "create", "demo/data@old")

    with contextlib.ExitStack() as stack:
        def opened(path, mode="r+b"):
            return stack.enter_context(open(path, mode, buffering=0))

        pool = stack.enter_context(ThreadPoolExecutor(1))
        removed, locked, rival = opened(here / "removed"), opened(here / "locked"), \
            opened(there / "locked")
        (there / "removed").unlink()
        past = opened(here / ".snapshots/old/read", "rb")
        stored = stack.enter_context(mmap.mmap(opened(here / "mapped").fileno(), 0))
        viewed = stack.enter_context(
            mmap.mmap(opened(here / "read", "rb").fileno(), 0, prot=mmap.PROT_READ))
        fcntl.flock(locked, fcntl.LOCK_EX)
        fcntl.lockf(locked, fcntl.LOCK_EX, 10, 0)
        assert range_lock(locked, fcntl.F_OFD_SETLK, 100) is None
        blocker = opened(there / "awaited")
        fcntl.flock(blocker, fcntl.LOCK_EX)
        waiting = pool.submit(fcntl.flock, opened(here / "awaited"), fcntl.LOCK_EX)
        listing = stack.enter_context(os.scandir(here / "many"))
        listed = [next(listing).name]

        for turn, change in enumerate((realm.client.crash, lambda: upgrade(realm))):
            fsync_path(here)
            assert viewed[turn * 4096:][:1] == data[turn * 4096:][:1]
            stored[turn] = 7  # only the kernel knows of this
            change()
            with open(there / "read", "r+b") as file:
                file.seek(turn * 4096)
                file.write(b"new")
            assert viewed[turn * 4096:][:3] == b"new"
            assert (there / "mapped").read_bytes()[turn] == 7
            assert os.pread(removed.fileno(), MIB, 0) == data == os.pread(past.fileno(), MIB, 0)
            assert errno_of(fcntl.flock, rival, fcntl.LOCK_SH | fcntl.LOCK_NB) == errno.EAGAIN
            assert {range_lock(rival, fcntl.F_OFD_SETLK, at) for at in (0, 100)} == {errno.EAGAIN}
            assert not waiting.done()

        assert sorted(listed + [entry.name for entry in listing]) == sorted(names)
        blocker.close()
        waiting.result()
        stored.flush()
        removed.write(b"more")
        os.fsync(removed.fileno())
        locked.close()
        fcntl.flock(rival, fcntl.LOCK_EX)
        assert [range_lock(rival, fcntl.F_OFD_SETLKW, at) for at in (0, 100)] == [None] * 2
    assert len(realm.json("client", "list")) == 2
    assert "evicted" not in realm.mds.log.read_text()


@contextlib.contextmanager
def no_commits(realm):
    """Nothing that is written meanwhile can be stored."""
    for server in realm.servers:
        server.freeze()
    yield
    for server in realm.servers:
        server.thaw()


def test_a_crash_fails_only_what_lost_writes_and_later_daemons_remember(small_realm):
    realm, mnt = small_realm, small_realm.mnt
    for directory in ("a/b", "untouched"):
        (mnt / directory).mkdir(parents=True)
    clean, dirty = (os.open(mnt / name, os.O_RDWR | os.O_CREAT) for name in ("clean", "a/b/dirty"))
    for fd in (clean, dirty):
        os.write(fd, b"synced")
        os.fsync(fd)
    reader = os.open(mnt / "a/b/dirty", os.O_RDONLY)
    upgrade(realm)  # the next daemon has never seen the path
    with no_commits(realm):
        os.write(dirty, b" and lost")
        (mnt / "vanishes").write_bytes(b"lost")
        realm.client.crash()

    assert not (mnt / "vanishes").exists()
    upgrade(realm)
    assert os.write(clean, b" twice") == 6
    os.fsync(clean)
    assert os.read(reader, 100) == b"synced"
    assert errno_of(os.write, dirty, b"more") == errno.EIO
    assert errno_of(os.rename, mnt / "a/b/dirty", mnt / "published") == errno.EIO
    assert errno_of(os.rename, mnt / "a", mnt / "published") == errno.EIO
    os.rename(mnt / "untouched", mnt / "renamed")
    assert [errno_of(os.fsync, dirty) for _ in range(2)] == [errno.EIO] * 2
    for path in ("a/b", "a", "."):
        assert [errno_of(fsync_path, mnt / path) for _ in range(2)] == [errno.EIO, None]
    assert errno_of(os.close, dirty) == errno.EIO
    os.close(clean)
    os.close(reader)
    write_synced(mnt / "a/b/dirty", b"again")
    os.rename(mnt / "a", mnt / "published")
    assert "not yet synced are lost" in realm.client.log.read_text()
    realm.down()


class Worker:
    """Changes files of its own, and knows what they may hold after any of its calls has failed."""

    def __init__(self, directory, seed):
        self.directory = directory
        self.random = random.Random(seed)
        self.records = []  # each with whether an fsync has acknowledged it
        self.published = 0
        self.failures = 0
        directory.mkdir()

    def append(self):
        with open(self.directory / "log", "ab", buffering=0) as log:
            for _ in range(5):
                self.records.append([len(self.records), False])
                log.write(b"%d\n" % self.records[-1][0])
                os.fsync(log.fileno())
                self.records[-1][1] = True

    def publish(self):
        version = self.published + 1
        write_synced(self.directory / "next", b"%08d" % version * self.random.randrange(1, 50000))
        os.rename(self.directory / "next", self.directory / "latest")
        fsync_path(self.directory)
        self.published = version

    def run(self, stop):
        while not stop.is_set():
            result = errno_of(self.random.choice((self.append, self.publish)))
            assert result in (None, errno.EIO, errno.ESTALE, errno.ENOENT)
            self.failures += result is not None

    def check(self, directory):
        found = [int(line) for line in (directory / "log").read_text().split()]
        assert found == sorted(set(found))
        assert {number for number, synced in self.records if synced} <= set(found)
        latest = (directory / "latest").read_bytes()
        assert latest and latest == latest[:8] * (len(latest) // 8)
        assert int(latest[:8]) >= self.published


def read_again_and_again(path, data, stop):
    with open(path, "rb", buffering=0) as file:
        while not stop.wait(0.001):
            assert os.pread(file.fileno(), len(data), 0) == data
            assert path.name in os.listdir(path.parent)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed, changes", [(1, 3), *(
    pytest.param(seed, 25, marks=pytest.mark.soak) for seed in (2, 3))])
def test_crashes_and_upgrades_at_any_moment_keep_what_was_synced(make_realm, seed, changes):
    realm = make_realm(*SMALL)
    other = realm.mount().path
    chance = random.Random(seed)
    data = chance.randbytes(MIB // 4)
    (realm.mnt / "steady").mkdir()
    write_synced(realm.mnt / "steady/file", data)
    workers = [Worker(realm.mnt / f"worker-{number}", seed * 10 + number) for number in range(3)]
    for worker in workers:
        worker.append()
        worker.publish()

    def failures():
        return sum(worker.failures for worker in workers)

    def all_go_on():
        before = [(worker, worker.published) for worker in workers]
        wait_until(lambda: all(worker.published > count + 1 for worker, count in before) or
                   any(job.done() for job in jobs))

    def recall(stop):
        while not stop.wait(0.01):
            for worker in workers:
                errno_of(os.stat, other / worker.directory.name / "latest")

    stop = threading.Event()
    with ThreadPoolExecutor(5) as pool:
        jobs = [pool.submit(worker.run, stop) for worker in workers]
        jobs += [pool.submit(read_again_and_again, realm.mnt / "steady/file", data, stop),
                 pool.submit(recall, stop)]
        try:
            upgrade(realm)
            all_go_on()
            assert failures() == 0
            for _ in range(changes):
                stop.wait(chance.random() / 10)
                upgrade(realm) if chance.random() < 0.1 else realm.client.crash()
                if chance.random() < 0.7:
                    all_go_on()
            all_go_on()
        finally:
            stop.set()
        for job in jobs:
            job.result()
    for worker in workers:
        worker.check(other / worker.directory.name)
        worker.check(worker.directory)
    realm.cli("fsck")
