"""Mounts through bulkhead.ko. `tools/test` runs this in the guest of tests/vm/with-module.

Emulation makes a realm slow to start, so each test takes its realm through several scenes. A scene
gets the realm, whose `mnt` is a kernel mount, and the root of a FUSE mount.
"""

import contextlib
import errno
import mmap
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import kernel_servers
import syscalls
import test_throttling
from harness import (KIB, MIB, SMALL, Child, kernel_counters, run, succeeded, wait_until,
                     write_synced)
from test_coherence import read_at, write_at
from test_durability import Writer, check, content, fill

LARGE_BYTES = 16 * MIB
PAGE_BYTES = mmap.PAGESIZE


def start(make_realm, *options):
    realm = make_realm(*options)
    realm.remount_in_kernel()
    return realm, realm.mount().path


@contextlib.contextmanager
def counting(path):
    """Gives a dictionary, which afterwards says what the block added to each counter."""
    before, added = kernel_counters(path), {}
    yield added
    added.update({name: value - before[name] for name, value in kernel_counters(path).items()})


@contextlib.contextmanager
def opened(path, flags):
    fd = os.open(path, flags, 0o644)
    try:
        yield fd
    finally:
        os.close(fd)


def store(root, name, size):
    write_synced(root / name, data := content(name, size))
    return {name: data}


def store_in_kernel(realm, name, size):
    with counting(realm.mnt) as moved:
        files = store(realm.mnt, name, size)
    assert moved["written"] == size and moved["written_kernel"] >= 0.95 * size, moved
    assert moved["written_daemon"] <= 0.05 * size, moved
    return files


def check_in_kernel(realm, files):
    size = sum(map(len, files.values()))
    with counting(realm.mnt) as moved:
        check(realm.mnt, files)
    assert moved["read_kernel"] >= 0.95 * size and moved["read_daemon"] <= 0.05 * size, moved


def large_files_stay_out_of_the_daemon(realm, fuse):
    check(fuse, store_in_kernel(realm, "large", LARGE_BYTES))
    files = store(fuse, "cold", LARGE_BYTES)
    check_in_kernel(realm, files)


def metrics_show_the_modules_counters(realm, fuse):
    write_synced(realm.mnt / "counted", b"x")
    page = realm.client.metrics()
    assert page.value("bulkhead_client_info", kind="kernel") == 1
    written = kernel_counters(realm.mnt)["written"]
    assert page.value("bulkhead_client_kernel_bytes_total", counter="written") == written > 0
    assert page.value("bulkhead_client_bytes_total", op="write") == written


def files_of_every_width_cross(realm, fuse):
    sizes = 1, 4097, 70 * KIB, MIB + 1
    check(fuse, fill(realm.mnt, "from-kernel", sizes))
    check(realm.mnt, fill(fuse, "from-fuse", sizes))


def direct_and_unaligned(realm, fuse):
    data = bytearray(content("direct", 2 * MIB))
    with opened(realm.mnt / "direct", os.O_RDWR | os.O_CREAT | os.O_DIRECT) as fd, \
            mmap.mmap(-1, len(data) + PAGE_BYTES) as buffer, memoryview(buffer) as view:
        view[:len(data)] = data
        assert os.pwritev(fd, [view[:len(data)]], 0) == len(data)
        for offset, length in (1, 1), (4095, 2), (MIB - 7, 600 * KIB):
            data[offset:offset + length] = content(str(offset), length)
            assert os.pwrite(fd, data[offset:offset + length], offset) == length
            assert os.pread(fd, length + 2, offset - 1) == data[offset - 1:offset + length + 1]
        os.fsync(fd)
        for place, offset, length in (0, 0, len(data)), (3, 4090, 9000), (512, len(data) - 5, 99):
            expected = data[offset:offset + length]
            view[:] = bytes(len(view))
            assert os.preadv(fd, [view[place:place + length]], offset) == len(expected)
            same = buffer[:] == (bytes(place) + expected).ljust(len(view), b"\0")
            assert same, f"{length} at {offset}"
    check(fuse, {"direct": data})


def holes_and_appends(realm, fuse):
    write_at(realm.mnt / "sparse", MIB + 5, b"x" * 20000)
    with opened(realm.mnt / "sparse", os.O_RDWR) as fd:
        assert os.pread(fd, 10, MIB) == bytes(5) + b"xxxxx"
        syscalls.fallocate(fd, syscalls.PUNCH_HOLE | syscalls.KEEP_SIZE, MIB + 6, 9000)
        os.ftruncate(fd, MIB + 10000)
        os.ftruncate(fd, MIB + 15000)
        assert PAGE_BYTES < os.lseek(fd, 0, os.SEEK_DATA) <= MIB + 5
    data = bytes(MIB + 5) + b"x" + bytes(9000) + b"x" * 994 + bytes(5000)
    for index, root in enumerate([realm.mnt, fuse, realm.mnt]):
        write_at(root / "sparse", None, record := content(str(index), 5000))
        data += record
    for root in realm.mnt, fuse:
        check(root, {"sparse": data})


def mappings_and_programs(realm, fuse):
    data = bytearray(store(fuse, "mapped", MIB + 100)["mapped"])
    with opened(realm.mnt / "mapped", os.O_RDWR) as fd:
        with mmap.mmap(fd, 0, flags=mmap.MAP_PRIVATE) as private:
            private[0] ^= 1
        with mmap.mmap(fd, 0) as shared:
            same = shared[:] == data
            assert same
            shared[4000:9000] = data[4000:9000] = content("stored", 5000)
            assert os.pread(fd, 9000, 0) == data[:9000]
            check(fuse, {"mapped": data})
            shared[-3:] = data[-3:] = b"end"
    check(fuse, {"mapped": data})
    shutil.copy("/bin/echo", fuse)
    assert succeeded(run(realm.mnt / "echo", "hello")) == "hello\n"


def a_recall_drops_cached_pages(realm, fuse, reads_in_kernel=True):
    """What only the daemon can read is cached for mappings alone."""
    write_synced(fuse / "cached", b"1" * 9000)
    with opened(realm.mnt / "cached", os.O_RDONLY) as fd, \
            mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapping:
        def reads_from_the_cache():
            with counting(realm.mnt) as moved:
                assert mapping[4999:5001] == b"11"
                assert not reads_in_kernel or os.pread(fd, 2, 4999) == b"11"
            return not any(moved.values())

        wait_until(reads_from_the_cache)
        write_at(fuse / "cached", 5000, b"2" * 5000)
        assert mapping[4999:5001] == b"12"
        assert os.pread(fd, 20000, 0) == b"1" * 5000 + b"2" * 5000
        os.truncate(fuse / "cached", 10)
        assert os.pread(fd, 20000, 0) == b"1" * 10


@contextlib.contextmanager
def all_frozen(servers):
    with contextlib.ExitStack() as frozen:
        for server in servers:
            server.freeze()
            frozen.callback(server.thaw)
        yield


def kill_inside(function, realm, *command):
    """Runs a program until it sleeps in that function of the module."""
    victim = Child(realm.directory.with_name("victim.log"), *command)
    victim.wait_until(lambda: function in Path(f"/proc/{victim.pid}/stack").read_text())
    victim.kill()
    assert victim.wait() == -signal.SIGKILL


def a_waiting_reader_can_be_killed(realm, fuse):
    files = store(fuse, "awaited", 2 * MIB)
    with all_frozen(realm.servers):
        for flags in "fullblock", "direct":
            kill_inside("bulkhead_read_iter", realm, "dd", f"if={realm.mnt}/awaited",
                        "of=/dev/null", "bs=1M", f"iflag={flags}")
    check(realm.mnt, files)


def two_servers_die(realm, fuse, first=0):
    """Reading what the kernel stored decodes its parity, unless these two hold only that."""
    written = store_in_kernel(realm, f"parity-{first}", 8 * MIB)
    unread = store(fuse, f"unread-{first}", 4 * MIB)
    writer = Writer(realm.mnt, f"around-{first}")
    with ThreadPoolExecutor() as pool:
        job = pool.submit(writer.run)
        try:
            writer.await_more(job, 1)
            for server in realm.servers[first:first + 2]:
                server.kill()
            writer.await_more(job, 1)
        finally:
            writer.done.set()
    job.result()
    check(fuse, written | writer.files | store(realm.mnt, f"narrow-{first}", 3 * MIB))
    with counting(realm.mnt) as moved:
        check(realm.mnt, unread)
    assert moved["read_kernel"] + moved["read_daemon"] >= 4 * MIB, moved


def the_daemon_dies(realm, fuse):
    files = store(realm.mnt, "kept", 2 * MIB)
    writer = Writer(realm.mnt, f"cut-{realm.client.pid}")

    def read_on(fd):
        while not writer.done.is_set():
            same = os.pread(fd, 2 * MIB, 0) == files["kept"]
            assert same

    # Closing a file of a dead mount fails too.
    descriptors = [os.open(realm.mnt / "kept", os.O_RDONLY | flag) for flag in (0, os.O_DIRECT)]
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(writer.run), pool.submit(read_on, descriptors[1])]
        try:
            assert os.pread(descriptors[0], 10, 0) == files["kept"][:10]
            writer.await_more(jobs[0], 2)
            os.kill(realm.client.pid, signal.SIGKILL)
            wait_until(lambda: all(job.done() for job in jobs))
        finally:
            writer.done.set()
    assert all(isinstance(job.exception(), OSError) for job in jobs), jobs
    # No lease covers the cached page any more.
    assert syscalls.outcome(os.pread, descriptors[0], 10, 0) == os.strerror(errno.ENOTCONN)
    for fd in descriptors:
        syscalls.outcome(os.close, fd)
    realm.up()
    realm.remount_in_kernel()
    check(fuse, files | writer.files)
    writer.check()


def test_a_kernel_mount_beside_a_fuse_mount(make_realm):
    realm, fuse = start(make_realm)
    for scene in (large_files_stay_out_of_the_daemon, metrics_show_the_modules_counters,
                  files_of_every_width_cross, direct_and_unaligned, holes_and_appends,
                  mappings_and_programs, a_recall_drops_cached_pages,
                  a_waiting_reader_can_be_killed, two_servers_die, the_daemon_dies):
        print(scene.__name__, file=sys.stderr)
        scene(realm, fuse)
    realm.unmount()


@pytest.mark.soak
def test_both_parities_are_decoded_and_deaths_repeat(make_realm):
    """In any order of six servers, one of these pairs holds two data shards."""
    realm, fuse = start(make_realm)
    for first in 0, 2, 4:
        two_servers_die(realm, fuse, first)
        the_daemon_dies(realm, fuse)
        realm.cli("status", "--wait")


@pytest.mark.soak
@pytest.mark.parametrize("options, reads_in_kernel", [
    pytest.param((*SMALL, "--cipher", "aes-256-gcm"), False, id="gcm"),
    pytest.param(("--servers", "5", "--ec", "2+3"), True, id="three-parities")])
def test_the_daemon_does_what_the_module_cannot(make_realm, options, reads_in_kernel):
    realm, fuse = start(make_realm, *options)
    size = 4 * MIB
    with counting(realm.mnt) as moved:
        check(fuse, store(realm.mnt, "out", size))
        check(realm.mnt, store(fuse, "in", size))
    assert (moved["written_kernel"], moved["written_daemon"]) == (0, size), moved
    assert moved["read_kernel" if reads_in_kernel else "read_daemon"] >= size, moved
    assert moved["read_daemon" if reads_in_kernel else "read_kernel"] == 0, moved
    direct_and_unaligned(realm, fuse)
    mappings_and_programs(realm, fuse)
    a_recall_drops_cached_pages(realm, fuse, reads_in_kernel)


@pytest.mark.soak
def test_a_server_that_misbehaves(small_realm):
    with kernel_servers.Proxy(small_realm, small_realm.servers[0]) as proxy:
        mount = small_realm.mount("--kernel")
        kernel_servers.check_reads(proxy, mount.path,
                                   kernel_servers.READ_FAULTS + kernel_servers.SLOW_FAULTS)
        kernel_servers.check_writes(proxy, mount.path, kernel_servers.WRITE_FAULTS, small_realm.mnt)
        assert mount.unmount() == 0


@pytest.mark.soak
def test_a_low_cap(make_realm):
    realm, fuse = start(make_realm, *SMALL)
    # The guest's own setting. With it the module is still sending when a server holds it back.
    send_buffers = Path("/proc/sys/net/ipv4/tcp_wmem")
    usual = send_buffers.read_text()
    send_buffers.write_text("4096 16384 131072")
    try:
        with counting(realm.mnt) as moved:
            test_throttling.requests_outwait_every_timeout(realm, realm.mnt, fuse)
            test_throttling.a_low_cap_does_no_harm(realm, realm.mnt, fuse, MIB, 8)
            test_throttling.a_low_cap_does_no_harm(realm, fuse, realm.mnt, MIB, 8)
    finally:
        send_buffers.write_text(usual)
    assert moved["read_failed"] == moved["read_daemon"] == 0, moved
    assert moved["written_kernel"] >= 8 * MIB, moved


def sendfile_sees_what_was_just_written(realm, fuse):
    data = content("sent", MIB + 77)
    with opened(realm.mnt / "sent", os.O_RDWR | os.O_CREAT) as source, \
            opened(realm.mnt / "received", os.O_WRONLY | os.O_CREAT) as target:
        assert os.write(source, data) == len(data)
        done = 0
        while step := os.sendfile(target, source, done, len(data)):
            done += step
    check(fuse, {"received": data})


def a_writer_dies_in_a_fault(realm, fuse):
    files = store(fuse, "source", 2 * MIB)
    program = """
import mmap, os, sys
source = mmap.mmap(os.open(sys.argv[1] + "/source", os.O_RDONLY), 0, prot=mmap.PROT_READ)
os.write(os.open(sys.argv[1] + "/target", os.O_WRONLY | os.O_CREAT), source)
"""
    with all_frozen(realm.servers):
        kill_inside("bulkhead_write_iter", realm, sys.executable, "-c", program, realm.mnt)
    check(realm.mnt, files)


def a_mapping_is_used_while_another_host_writes(realm, fuse):
    """A mapping writes whole pages, so each host keeps to its own."""
    write_synced(fuse / "busy", bytes(2 * PAGE_BYTES))
    program = """
import mmap, os, sys
mapping = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 0)
while (seen := mapping[0]) < 20:
    mapping[-1] = seen
"""
    follower = Child(realm.directory.with_name("follower.log"), sys.executable, "-c", program,
                     realm.mnt / "busy")
    for value in range(1, 20):
        write_at(fuse / "busy", 0, bytes([value]))
        follower.wait_until(lambda: read_at(fuse / "busy", 2 * PAGE_BYTES - 1) == value)
    write_at(fuse / "busy", 0, bytes([20]))
    assert follower.wait() == 0


@pytest.mark.soak
def test_pipes_and_faults(make_realm):
    realm, fuse = start(make_realm, *SMALL)
    for scene in (sendfile_sees_what_was_just_written, a_writer_dies_in_a_fault,
                  a_mapping_is_used_while_another_host_writes):
        scene(realm, fuse)
