"""Scenes for test_library.py: a process that has run out of something."""

import contextlib
import errno
import itertools
import os
import resource
from ctypes import byref, sizeof
from pathlib import Path

import libbulkhead as lib
from harness import KIB, MIB, wait_until
from libbulkhead import Queue, call, connect, errno_of, open_file, pread, pwrite
from library_data import CREATE, config_with, stored_file
from library_names import GROUP, USER, config_for_user
from library_process import descriptors, status_of, threads


@contextlib.contextmanager
def limited(kind, limit):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def with_fewest_threads(make):
    """Raises the limit, which counts all of the user's threads, until `make` succeeds."""
    before = descriptors(), len(threads(""))
    for limit in itertools.count(1):
        try:
            with limited(resource.RLIMIT_NPROC, limit):
                made = make()
            assert limit > 1
            return made
        except OSError as error:
            assert error.errno == errno.EAGAIN and "ulimit -u" in error.strerror, error
        wait_until(lambda: (descriptors(), len(os.listdir("/proc/self/task"))) == before)


def lacks_threads(realm):
    (realm.mnt / "threads").mkdir()
    os.chown(realm.mnt / "threads", USER, GROUP)
    data = stored_file(realm, "threads/old", 6 * MIB)
    os.chown(realm.mnt / "threads/old", USER, GROUP)
    config = config_for_user(realm)
    lib.load()
    os.setgid(GROUP)
    os.setuid(USER)  # the limit does not bind root

    volume = with_fewest_threads(lambda: connect(config))
    queue = with_fewest_threads(lambda: Queue(volume))
    with limited(resource.RLIMIT_NPROC, 1):
        assert pread(open_file(volume, "threads/old"), len(data)) == data
        file = open_file(volume, "threads/new", CREATE)
        assert queue.run([queue.request(lib.WRITE, file, data)]) == [len(data)]
        pwrite(file, data, len(data))
        assert queue.run([queue.request(lib.FSYNC, file) for _ in range(3)]) == [0] * 3
        assert queue.run(queue.reads(file, [(len(data), len(data))])) == [data]
        call("disconnect", volume)


def lacks_address_space(realm):
    call("disconnect", connect(realm.config))
    options = lib.Options(sizeof(lib.Options), 0, bytes(realm.config), None, 1 << 40)
    used_bytes = int(status_of(Path("/proc/self"))["VmSize"].split()[0]) * KIB
    with limited(resource.RLIMIT_AS, used_bytes + 1024 * MIB):
        assert errno_of(lib.make, "connect", "demo/data", byref(options)) == errno.ENOMEM
    assert b"ulimit -v" in lib.load().bulkhead_last_error()
    assert not any(client["mount_point"].startswith("library:")
                   for client in realm.json("client", "list", "demo/data"))


def lacks_descriptors(realm):
    data = stored_file(realm, "descriptors", 4 * KIB)
    volume = connect(config_with(realm, "impatient", read_timeout_sec=1))
    file = open_file(volume, "descriptors")
    lines = []
    log = lib.LogFunction(lambda _, level, line: lines.append(line))
    lib.load().bulkhead_set_log(log, None)
    with limited(resource.RLIMIT_NOFILE, 64), contextlib.ExitStack() as hoard:
        with contextlib.suppress(OSError):
            while True:
                hoard.callback(os.close, os.dup(1))
        assert errno_of(pread, file, len(data)) == errno.EIO
    assert pread(file, len(data)) == data
    lib.load().bulkhead_set_log(None, None)
    assert any(b"ulimit -n" in line for line in lines), lines
    assert not any(b"bulkhead-server" in line for line in lines), lines
    call("disconnect", volume)
