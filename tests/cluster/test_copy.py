"""copy_file_range on mounts, and bulkhead_copy."""

import contextlib
import errno
import mmap
import os
import random
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_uint64

import libbulkhead as lib
from harness import KIB, MIB, SMALL, fsync_path, run, succeeded, write_synced
from libbulkhead import errno_of
from syscalls import as_user, fallocate

PUNCH_HOLE = 3  # with KEEP_SIZE
SHARED = 64 * KIB  # the least that is


@contextlib.contextmanager
def opened(*paths):
    fds = [os.open(path, os.O_RDWR | os.O_CREAT, 0o644) for path in paths]
    try:
        yield fds
    finally:
        for fd in fds:
            os.close(fd)


@contextlib.contextmanager
def frozen(servers):
    for server in servers:
        server.freeze()
    try:
        yield
    finally:
        for server in servers:
            server.thaw()


def stored_bytes(realm):
    return sum(sum(server.packs().values()) for server in realm.servers)


def moves_no_data(realm, other):
    data = os.urandom(12 * MIB + 123)
    write_synced(realm.mnt / "checkpoint", data)
    before = stored_bytes(realm)
    assert before > len(data)
    realm.cli("volume", "set", "demo/data", "--quota", "20M")
    with frozen(realm.servers):
        for name in "abc":
            succeeded(run("cp", realm.mnt / "checkpoint", realm.mnt / name))
        fsync_path(realm.mnt)
    for name in "checkpoint", "a", "b":
        (realm.mnt / name).unlink()
    assert (other / "c").read_bytes() == data
    assert stored_bytes(realm) < before + MIB
    realm.cli("volume", "set", "demo/data", "--quota", "none")


def put(model, offset, data):
    if data:
        model.extend(bytes(max(offset - len(model), 0)))
        model[offset:offset + len(data)] = data


def matches_a_model(hosts, seed):
    dice = random.Random(seed)
    models = [bytearray(), bytearray()]
    with opened(*(host / f"model-{i}" for host in hosts for i in range(2))) as fds:
        for step in range(150):
            fd, to = fds[2 * dice.randrange(2):], dice.randrange(2)
            offset = dice.randrange(len(models[to]) + 5000) % (600 * KIB)
            length = dice.choice([dice.randrange(1, 9000), dice.randrange(SHARED, 4 * SHARED)])
            move = dice.random()
            if move < 0.3:
                data = dice.randbytes(length)
                os.pwrite(fd[to], data, offset)
                put(models[to], offset, data)
                os.fstat(fd[to])  # which orders it before another host's overlapping write
            elif move < 0.4:
                fallocate(fd[to], PUNCH_HOLE, offset, length)
                put(models[to], offset, bytes(len(models[to][offset:offset + length])))
            else:
                source = dice.randrange(2)
                start = dice.randrange(len(models[source]) + 100)
                data = models[source][start:start + length]
                arguments = fd[source], fd[to], length, start, offset
                os.fstat(fd[source])  # the kernel cuts the range to the size that it knows
                if source == to and abs(start - offset) < len(data):
                    assert errno_of(os.copy_file_range, *arguments) == errno.EINVAL
                    continue
                assert os.copy_file_range(*arguments) == len(data), (seed, step)
                put(models[to], offset, data)
                assert os.fstat(fd[to]).st_size == len(models[to]), (seed, step)
            if dice.random() < 0.4:
                assert os.pread(dice.choice(fds[to::2]), 2 * MIB, 0) == models[to], (seed, step)
        for index, fd in enumerate(fds):
            assert os.pread(fd, 2 * MIB, 0) == models[index % 2], seed


def keeps_mappings_coherent(here, there):
    size = 2 * SHARED
    (here / "mapped").write_bytes(b"o" * size)
    (here / "fresh").write_bytes(b"n" * size)
    with opened(here / "fresh", there / "fresh", here / "mapped", there / "mapped") as fds:
        with (mmap.mmap(fds[1], size) as source, mmap.mmap(fds[2], size) as near,
              mmap.mmap(fds[3], size) as far):
            assert far[:] == near[:] == b"o" * size
            source[5:6] = b"s"
            near[0:1] = b"d"  # a dirty page that the copy covers only in part
            assert os.copy_file_range(fds[0], fds[2], SHARED, 0, 1) == SHARED
            expected = b"dnnnnns" + b"n" * (SHARED - 6) + b"o" * (SHARED - 1)
            assert near[:] == expected and far[:] == expected


def crosses_another_hosts_copy(here, there):
    def copy_often(source, target):
        with opened(source, target) as fds:
            return {os.copy_file_range(*fds, SHARED, 0, SHARED) for _ in range(15)}

    for name in "xy":
        (here / name).write_bytes(name.encode() * SHARED)
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(copy_often, [here / "x", there / "y"],
                             [here / "y", there / "x"])) == [{SHARED}] * 2
    assert (here / "x").read_bytes() == b"x" * SHARED + b"y" * SHARED


def copies_what_another_host_is_appending(here, there):
    record = os.urandom(SHARED + 1)
    (here / "growing").write_bytes(record)

    def append():
        with open(there / "growing", "ab", buffering=0) as file:
            for _ in range(20):
                file.write(record)

    with ThreadPoolExecutor() as pool:
        appending = pool.submit(append)
        for _ in range(5):
            succeeded(run("cp", here / "growing", here / "caught"))
            caught = (here / "caught").read_bytes()
            assert caught and (record * 21).startswith(caught)
        appending.result()


def takes_many_extents_and_large_holes(here, there):
    with opened(here / "sparse", here / "twin") as (source, target):
        for index in range(2200):
            os.pwrite(source, b"%4d" % index, index * 50)
        os.pwrite(source, b"end", 5 << 30)
        (there / "sparse").unlink()
        os.utime(target, (1, 1))
        counts = list(iter(lambda: os.copy_file_range(source, target, 1 << 40), 0))
        assert sum(counts) == (5 << 30) + 3 and len(counts) > 1
        assert os.pread(target, MIB, 0) == os.pread(source, MIB, 0)
        assert os.pread(target, 9, 5 << 30) == b"end"
        status = (there / "twin").stat()
        assert status.st_blocks * 512 < MIB and status.st_mtime > 1
        assert os.lseek(target, MIB, os.SEEK_DATA) == 5 << 30


def clears_setuid(here):
    with opened(here / "c", here / "program") as fds:
        os.fchmod(fds[1], 0o4777)
        assert as_user(1000, lambda: os.copy_file_range(*fds, SHARED)) == SHARED
    assert (here / "program").stat().st_mode & 0o7777 == 0o777


def copies_out_of_a_snapshot(realm, other):
    data = (realm.mnt / "c").read_bytes()
    realm.cli("snapshot", "create", "demo/data@then")
    (realm.mnt / "c").write_text("spoilt")
    fsync_path(realm.mnt)
    with frozen(realm.servers):
        succeeded(run("cp", realm.mnt / ".snapshots/then/c", realm.mnt / "c"))
        fsync_path(realm.mnt)
    with open(realm.mnt / ".snapshots/then/c", "rb") as old, opened(realm.mnt / "late") as (new,):
        realm.cli("snapshot", "delete", "demo/data@then")
        failure = errno_of(os.copy_file_range, old.fileno(), new, SHARED)
        assert failure == errno.ESTALE or os.pread(new, MIB, 0) == data[:SHARED], failure
    assert (other / "c").read_bytes() == data


def copies_in_the_library(realm):
    def copy(source, start, target, offset, length, flags=0):
        return lib.call("copy", source, c_uint64(start), target, c_uint64(offset), c_uint64(length),
                        flags)

    volume, stranger = lib.connect(realm.config), lib.connect(realm.config)
    data = (realm.mnt / "c").read_bytes()
    source = lib.open_file(volume, "c")
    target = lib.open_file(volume, "by-library", os.O_RDWR | os.O_CREAT)
    lib.pwrite(target, b"buffered")
    assert copy(source, 3, target, 6, 2**64 - 1) == len(data) - 3
    assert lib.pread(target, 100) == b"buffer" + data[3:97]
    assert (realm.mnt / "by-library").read_bytes() == b"buffer" + data[3:]
    assert copy(source, len(data) + 1, target, 0, 10) == 0
    appender = lib.open_file(volume, "by-library", os.O_WRONLY | os.O_APPEND)
    for code, *arguments in [(errno.EBADF, target, 0, source, 0, 1),
                             (errno.EBADF, source, 0, appender, 0, 1),
                             (errno.EINVAL, target, 0, target, 5, 6),
                             (errno.EINVAL, source, 0, target, 0, 1, 1),
                             (errno.EINVAL, lib.open_file(stranger, "c"), 0, target, 0, 1),
                             (errno.EFBIG, source, 0, target, 2**63 - 2, 2)]:
        assert errno_of(copy, *arguments) == code, arguments
    assert errno_of(lib.call, "seal", target, None) == errno.EOPNOTSUPP
    lib.call("disconnect", stranger)
    lib.call("disconnect", volume)


def test_copies(make_realm):
    realm = make_realm(*SMALL, "--cipher", "aes-256-gcm")
    other = realm.mount().path
    moves_no_data(realm, other)
    matches_a_model([realm.mnt, other], seed=8)
    keeps_mappings_coherent(realm.mnt, other)
    crosses_another_hosts_copy(realm.mnt, other)
    copies_what_another_host_is_appending(realm.mnt, other)
    takes_many_extents_and_large_holes(realm.mnt, other)
    clears_setuid(realm.mnt)
    lib.run_scene(copies_in_the_library, realm)
    copies_out_of_a_snapshot(realm, other)
    assert "evict" not in realm.mds.log.read_text()
