"""flock, POSIX and open-file-description locks between mounts."""

import errno
import fcntl
import os
import signal
import struct
import sys
import time

import pytest

from harness import Child, wait_until
from syscalls import outcome

AGAIN = os.strerror(errno.EAGAIN)
LOCKER = """
import fcntl, os, signal, struct, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
kind, path, *orders = sys.argv[1:]
def lock(fd, mode, start=0, length=0):
    if kind == "flock":
        fcntl.flock(fd, fcntl.LOCK_UN if mode == fcntl.F_UNLCK else fcntl.LOCK_EX)
    else:
        fcntl.fcntl(fd, fcntl.F_SETLKW if kind == "posix" else fcntl.F_OFD_SETLKW,
                    struct.pack("hhqqi4x", mode, 0, start, length, 0))
fd = os.open(path, os.O_RDWR)
if orders == ["count"]:
    for _ in range(25):
        lock(fd, fcntl.F_WRLCK)
        os.pwrite(fd, b"%d" % (int(os.pread(fd, 99, 0)) + 1), 0)
        lock(fd, fcntl.F_UNLCK)
    sys.exit()
for start in orders:
    print("wanting", start, flush=True)
    lock(fd, fcntl.F_WRLCK, int(start), 1)
    print("holding", start, flush=True)
time.sleep(100)
"""
KINDS = ["flock", "posix", "ofd"]


def request(mode, start=0, length=0):
    return struct.pack("hhqqi4x", mode, 0, start, length, 0)


def try_lock(file, kind, mode=fcntl.F_WRLCK, start=0, length=0):
    """None, or why not."""
    def call():
        if kind == "flock":
            how = {fcntl.F_WRLCK: fcntl.LOCK_EX, fcntl.F_RDLCK: fcntl.LOCK_SH}
            fcntl.flock(file, how.get(mode, fcntl.LOCK_UN) | fcntl.LOCK_NB)
        else:
            fcntl.fcntl(file, fcntl.F_SETLK if kind == "posix" else fcntl.F_OFD_SETLK,
                        request(mode, start, length))
    return outcome(call)


def wait_for_no_locks(realm):
    wait_until(lambda: not any(client["locks"] for client in realm.json("client", "list")))


@pytest.fixture
def realm(small_realm):
    return small_realm


@pytest.fixture
def paths(realm):
    (realm.mnt / "file").write_text("0")
    return [realm.mnt / "file", realm.mount().path / "file"]


@pytest.fixture
def locker(workspace):
    children = []

    def start(*words, until=None):
        child = Child(workspace / f"locker-{len(children)}.log", sys.executable, "-c", LOCKER,
                      *words)
        children.append(child)
        if until:
            child.wait_until(lambda: until in child.log.read_text())
        return child

    yield start
    for child in children:
        child.process.kill()


def test_a_lock_excludes_other_hosts_until_unlock_or_close(realm, paths):
    for kind in KINDS:
        with open(paths[0], "r+b") as first, open(paths[1], "r+b") as second:
            assert [try_lock(file, kind, fcntl.F_RDLCK) for file in (first, second)] == [None] * 2
            assert try_lock(first, kind) == AGAIN
            assert try_lock(second, kind, fcntl.F_UNLCK) is None
            assert try_lock(first, kind) is None
            assert [len(client["locks"]) for client in realm.json("client", "list")] == [1, 0]

            realm.mds.kill()
            realm.up()
            assert try_lock(second, kind, fcntl.F_RDLCK) == AGAIN
            first.close()
            wait_until(lambda: try_lock(second, kind) is None)
        wait_for_no_locks(realm)


def test_ranges_and_kinds_are_apart(paths):
    with open(paths[0], "r+b") as first, open(paths[1], "r+b") as second:
        assert try_lock(first, "posix", start=100, length=100) is None
        assert try_lock(first, "posix", fcntl.F_UNLCK, 140, 20) is None
        assert try_lock(second, "flock") is None
        assert try_lock(second, "ofd", start=140, length=20) is None
        assert try_lock(second, "ofd", start=199, length=5) == AGAIN
        found = fcntl.fcntl(second, fcntl.F_GETLK, request(fcntl.F_RDLCK, 160))
        assert struct.unpack("hhqqi4x", found) == (fcntl.F_WRLCK, 0, 160, 40, 0)

        open(paths[0]).close()  # any close frees a process's record locks
        assert try_lock(second, "ofd") is None


def test_contended_locks_guard_a_counter(paths, locker):
    for kind in KINDS:
        paths[0].write_text("0")
        counters = [locker(kind, paths[index % 2], "count") for index in range(4)]
        assert [counter.wait() for counter in counters] == [0] * 4, kind
        assert paths[0].read_text() == "100", kind


def test_a_wait_ends_on_a_signal_or_when_the_holder_dies(realm, paths, locker):
    for kind in KINDS:
        holder = locker(kind, paths[0], "0", until="holding")
        impatient, patient = (locker(kind, paths[1], "0", until="wanting") for _ in range(2))
        time.sleep(0.3)
        impatient.process.send_signal(signal.SIGINT)
        assert impatient.wait() != 0 and "KeyboardInterrupt" in impatient.log.read_text()
        assert "holding" not in patient.log.read_text()
        holder.kill()
        patient.wait_until(lambda: "holding" in patient.log.read_text())
        patient.kill()
        wait_for_no_locks(realm)


def test_a_deadlock_between_hosts_is_refused(paths, locker):
    with open(paths[0], "r+b") as file:
        assert try_lock(file, "posix", start=1, length=1) is None
        other = locker("posix", paths[1], "2", "1", until="wanting 1")
        time.sleep(0.5)
        result = outcome(fcntl.fcntl, file, fcntl.F_SETLKW, request(fcntl.F_WRLCK, 2, 1))
        # Whichever of the two closes the cycle is refused.
        assert result == os.strerror(errno.EDEADLK) or "deadlock" in other.log.read_text()
