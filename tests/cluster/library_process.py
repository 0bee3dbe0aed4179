"""Scenes for test_library.py: the library as a guest in somebody else's process."""

import contextlib
import ctypes
import errno
import fcntl
import os
import signal
import struct
import threading
import time
import traceback
from pathlib import Path

import libbulkhead as lib
from harness import KIB, MIB, wait_until
from libbulkhead import Queue, call, connect, errno_of, open_file, pread, pwrite
from library_data import CREATE, config_with, slices, stored_file
from library_names import GROUP, USER, config_for_user

IO_URING_CALLS = 425, 427  # the first and the last, on every architecture


def status_of(task):
    return dict(line.split(":\t", 1) for line in (task / "status").read_text().splitlines()
                if ":\t" in line)


def threads(prefix):
    found = []
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            found.append(status_of(task))
    return [status for status in found if status["Name"].startswith(prefix)]


def descriptors():
    return set(os.listdir("/proc/self/fd"))


def in_child(function, end=os._exit):
    if not (pid := os.fork()):
        try:
            function()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        end(0)
    assert os.waitpid(pid, 0)[1] == 0


def is_a_quiet_guest(realm):
    data = stored_file(realm, "guest", 12 * MIB)
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    me = Path("/proc/thread-self")
    before, before_descriptors = status_of(me), descriptors()
    volume = connect(realm.config)
    file = open_file(volume, "guest", os.O_RDWR)
    queue = Queue(volume)

    # Reads land while the program makes no call, be the extents known or not.
    ranges = [(i * MIB + i, MIB) for i in range(11)]
    for _ in range(2):
        queue.submit(requests := queue.reads(file, ranges))
        wait_until(lambda: list(map(queue.contents, requests)) == slices(data, ranges))
        assert queue.finish(requests) == slices(data, ranges)

    signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
    assert queue.run(queue.reads(file, ranges)) == slices(data, ranges)
    assert queue.run([queue.request(lib.WRITE, file, data[:MIB])]) == [MIB]
    call("fsync", file)
    signal.setitimer(signal.ITIMER_REAL, 0)

    own = [status for status in threads("") if status["Pid"] != before["Pid"]]
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGALRM, signal.SIGCHLD:
        assert own and all(int(status["SigBlk"], 16) >> (number - 1) & 1 for status in own)
    for field in "SigBlk", "SigIgn", "SigCgt":  # libc has signals of its own after these
        assert int(status_of(me)[field], 16) % (1 << 31) == int(before[field], 16) % (1 << 31)

    def sleeps():
        counts = threads("bh-queue")
        time.sleep(0.1)
        return counts and all(new["voluntary_ctxt_switches"] == old["voluntary_ctxt_switches"] and
                              new["State"][0] == "S"
                              for old, new in zip(counts, threads("bh-queue")))
    wait_until(sleeps)

    # A second thread is turned away from a queue that is in use.
    for server in realm.servers:
        server.freeze()
    pwrite(file, b"x")
    queue.submit([queue.request(lib.FSYNC, file)])
    waiter = threading.Thread(target=wait_until, args=[lambda: not errno_of(queue.wait, 1)])
    waiter.start()
    wait_until(lambda: errno_of(queue.submit, []) == errno.EBUSY)
    for server in realm.servers:
        server.thaw()
    waiter.join()

    call("disconnect", volume)
    assert descriptors() == before_descriptors
    wait_until(lambda: len(threads("")) == 1)


def survives_fork(realm):
    data = stored_file(realm, "forked", 256 * KIB)
    before = descriptors()
    volume = connect(realm.config)
    file = open_file(volume, "forked")
    directory = lib.make("opendir", volume, "/")
    queue = Queue(volume)
    ranges = [(0, len(data)), (5, 5)]
    assert queue.run(queue.reads(file, ranges)) == slices(data, ranges)
    unsynced = open_file(volume, "parent", CREATE)
    pwrite(unsynced, b"the parent's")
    queue.submit(requests := queue.reads(file, ranges))

    def child():
        assert descriptors() == before
        for attempt in [(pread, file, 1), (queue.wait, 1), (lib.stat, volume, "/"),
                        (call, "closedir", directory), (call, "queue_close", queue.handle),
                        (call, "close", unsynced), (call, "disconnect", volume)]:
            assert errno_of(*attempt) == errno.ENOTCONN
        assert b"parent process" in lib.load().bulkhead_last_error()
        own = connect(realm.config)
        own_queue = Queue(own)
        assert own_queue.run(own_queue.reads(file, [(0, 1)])) == [-errno.ENOTCONN]
        assert own_queue.run(own_queue.reads(open_file(own, "forked"), ranges)
                             ) == slices(data, ranges)
        assert pread(open_file(own, "parent"), 99) == b"the parent's"
        pwrite(open_file(own, "child", CREATE), b"kept at exit")

    in_child(child, end=ctypes.CDLL(None).exit)
    assert queue.finish(requests) == slices(data, ranges)
    assert (realm.mnt / "child").read_bytes() == b"kept at exit"
    call("disconnect", volume)


def works_while_a_fork_waits(realm):
    """A file lease on its config holds one thread in the library, as slow DNS would."""
    volume = connect(realm.config)
    config = config_with(realm, "leased")
    signal.signal(signal.SIGIO, signal.SIG_IGN)
    leased = os.open(config, os.O_RDONLY)
    fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    slow = threading.Thread(target=lambda: call("disconnect", connect(config)))
    slow.start()
    wait_until(lambda: fcntl.fcntl(leased, fcntl.F_GETLEASE) != fcntl.F_WRLCK)

    def fork():
        """Without the GIL, unlike os.fork, so the child may never get it."""
        if not (pid := ctypes.CDLL(None).fork()):
            os._exit(0)
        assert pid > 0
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        forked.set()

    forked = threading.Event()
    forker = threading.Thread(target=fork)
    forker.start()
    task = Path(f"/proc/self/task/{forker.native_id}")
    wait_until(lambda: int(status_of(task)["voluntary_ctxt_switches"]) > 100)  # it is polling
    file = open_file(volume, "meanwhile", CREATE | os.O_SYNC)
    pwrite(file, b"stored")
    assert not forked.wait(0.1)
    fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    slow.join()
    forker.join()
    call("disconnect", volume)


def forbid_io_uring():
    """Any of its system calls then kills the process."""
    load, above_or_equal, above, give = 0x20, 0x35, 0x25, 0x06
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in [
        (load, 0, 0, 0), (above_or_equal, 0, 2, IO_URING_CALLS[0]),
        (above, 1, 0, IO_URING_CALLS[1]), (give, 0, 0, 0x80000000), (give, 0, 0, 0x7FFF0000)]))
    libc = ctypes.CDLL(None)
    no_new_privileges, set_seccomp, by_filter = 38, 22, 2
    assert libc.prctl(no_new_privileges, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    assert libc.prctl(set_seccomp, by_filter, struct.pack("HP", 5, ctypes.addressof(program))) == 0
    if not (pid := os.fork()):
        os._exit(libc.syscall(IO_URING_CALLS[0], 0, None))
    assert os.WTERMSIG(os.waitpid(pid, 0)[1]) == signal.SIGSYS


def works_in_a_sandbox(realm):
    (realm.mnt / "sandbox").mkdir()
    os.chown(realm.mnt / "sandbox", USER, GROUP)
    config = config_for_user(realm)
    lib.load()
    os.setgroups([])
    os.setgid(GROUP)
    os.setuid(USER)
    forbid_io_uring()

    volume = connect(config, lib.COMMIT_ON_CLOSE)
    data = os.urandom(2 * MIB)
    file = open_file(volume, "sandbox/file", CREATE)
    queue = Queue(volume)
    assert queue.run([queue.request(lib.WRITE, file, data)]) == [len(data)]
    call("close", file)
    assert queue.run(queue.reads(open_file(volume, "sandbox/file"), [(0, 3 * MIB)])) == [data]
    assert lib.stat(volume, "sandbox/file").uid == USER
    call("disconnect", volume)
