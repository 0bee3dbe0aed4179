"""Scenes for test_library.py: reading and writing, on good days and bad."""

import errno
import os
import random
import shutil
from ctypes import byref, memset, sizeof

import libbulkhead as lib
from harness import KIB, MIB, edit_config, fsync_path, wait_until, write_synced
from libbulkhead import Queue, call, connect, errno_of, open_file, pread, pwrite

CREATE = os.O_RDWR | os.O_CREAT


def any_range(dice, limit):
    length = dice.randrange(dice.choice([2, 5000, 5000, 200 * KIB, 200 * KIB, 3 * MIB]))
    return dice.randrange(limit), length


def slices(data, ranges):
    return [bytes(data[offset:offset + length]) for offset, length in ranges]


def stored_file(realm, name, length):
    data = random.Random(name).randbytes(length)
    write_synced(realm.mnt / name, data)
    return data


def config_with(realm, name, **keys):
    config = realm.config.with_name(name)
    config.write_text(realm.config.read_text())
    edit_config(config, **keys)
    return config


def matches_a_model(realm):
    """The library and a mount take turns at one file, and neither ever syncs for the other."""
    dice = random.Random(5)
    volume = connect(realm.config)
    file = open_file(volume, "model", CREATE)
    mounted = os.open(realm.mnt / "model", os.O_RDWR)
    queue = Queue(volume)
    model = bytearray()

    def new_write():
        offset, length = any_range(dice, 6 * MIB)
        data = dice.randbytes(length + 1)
        model.extend(bytes(max(0, offset - len(model))))
        model[offset:offset + len(data)] = data
        return data, offset

    for step in range(60):
        action = dice.choice(["queue", "pwrite", "mount", "mount", "cut", "sync"])
        if action == "queue":
            data, offset = new_write()
            half = len(data) // 2
            assert queue.run([queue.request(lib.WRITE, file, data[half:], offset + half),
                              queue.request(lib.WRITE, file, data[:half], offset)]
                             ) == [len(data) - half, half]
        elif action == "pwrite":
            pwrite(file, *new_write())
        elif action == "mount":
            os.pwrite(mounted, *new_write())
        elif action == "cut":
            size = dice.randrange(7 * MIB)
            model[:] = model[:size].ljust(size, b"\0")
            os.ftruncate(mounted, size) if step % 2 else call("ftruncate", file, size)
        else:
            assert queue.run([queue.request(lib.FSYNC, file)]) == [0]
        # The first batch finds the extents unknown, and the second known.
        for _ in range(2):
            ranges = [any_range(dice, len(model) + 9000) for _ in range(4)]
            assert queue.run(queue.reads(file, ranges)) == slices(model, ranges), step
        offset, length = any_range(dice, len(model) + 1)
        got = os.pread(mounted, length, offset) if step % 2 else pread(file, length, offset)
        assert got == model[offset:offset + length], step

    everything = [(0, 8 * MIB)] * 4  # more than a queue keeps in flight
    assert queue.run(queue.reads(file, everything)) == slices(model, everything)
    assert (realm.mnt / "model").read_bytes() == model
    call("disconnect", volume)


def is_coherent_with_a_mount(realm):
    volume = connect(realm.config)
    assert errno_of(lib.stat, volume, "many") == errno.ENOENT
    (realm.mnt / "many").mkdir()
    sizes = {f"{'n' * (250 if i == 1 else 1)}{i}": i % 9 for i in range(150)}
    for name, size in sizes.items():
        (realm.mnt / "many" / name).write_bytes(bytes(size))
    assert sorted((e.name.decode(), e.attr.size) for e in lib.listing(volume, "/many/")
                  ) == sorted(sizes.items())
    ours, theirs = lib.stat(volume, "many/n8"), os.stat(realm.mnt / "many/n8")
    assert (ours.ino, ours.mode, ours.nlink, ours.blocks, divmod(theirs.st_mtime_ns, 10**9)) == (
        theirs.st_ino, theirs.st_mode, 1, theirs.st_blocks, tuple(ours.mtime))

    assert not (realm.mnt / "saved").exists()
    file = open_file(volume, "saving", os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_SYNC)
    pwrite(file, b"one", 100)
    pwrite(file, b"two", 0)
    call("close", file)
    call("rename", volume, "saving", "saved", lib.NOREPLACE)
    assert (realm.mnt / "saved").read_bytes() == b"onetwo"
    assert errno_of(call, "rename", volume, "many/n0", "saved", lib.NOREPLACE) == errno.EEXIST

    # An open file outlives its name, and a request outlives its handle.
    file = open_file(volume, "saved")
    (realm.mnt / "saved").unlink()
    fsync_path(realm.mnt)
    queue = Queue(volume)
    queue.submit(requests := queue.reads(file, [(1, 100)]))
    call("close", file)
    assert queue.finish(requests) == [b"netwo"]

    call("close", open_file(volume, "many/n8", os.O_WRONLY | os.O_TRUNC))
    assert (realm.mnt / "many/n8").read_bytes() == b""
    call("sync", volume)
    assert any(client["mount_point"].startswith("library:python")
               for client in realm.json("client", "list", "demo/data"))
    call("disconnect", volume)


def lists_a_changing_directory(realm):
    top = realm.mnt / "changing"
    top.mkdir()
    for name in "first", "replaced", "held", "linked", "removed":
        (top / name).write_text("old")
    volume = connect(realm.config)
    open_file(volume, "changing/held")
    listings = [lib.make("opendir", volume, "changing") for _ in range(2)]
    entries = (lib.Entry * 9)()
    for directory in listings:
        assert call("readdir", directory, entries, 1) == 1 and entries[0].name == b"first"

    os.link(top / "linked", realm.mnt / "other name")
    for name in "replaced", "held", "linked":
        (top / "new").write_text("newer")
        (top / "new").rename(top / name)
    (top / "removed").unlink()
    fsync_path(realm.mnt)
    memset(entries, 0xFF, sizeof(entries))
    found = entries[:call("readdir", listings[0], entries, 9)]
    assert [(e.name, e.attr.size, e.attr.nlink, any(e.attr.reserved)) for e in found] == [
        (b"replaced", 5, 1, False), (b"held", 5, 1, False), (b"linked", 5, 1, False)]

    shutil.rmtree(top)
    fsync_path(realm.mnt)
    assert call("readdir", listings[1], entries, 9) == 0
    call("disconnect", volume)


def refuses_bad_connections(realm):
    def refusal(name, **fields):
        options = lib.Options(**{"size": sizeof(lib.Options), "config": bytes(realm.config),
                                 **fields})
        return errno_of(lib.make, "connect", name, byref(options))

    assert refusal(None) == refusal("demo") == errno.EINVAL
    assert refusal("demo/none") == errno.ENOENT
    assert refusal("demo/" + "x" * 5000) and refusal("demo/\udcff") and refusal("/")
    assert refusal("demo/data", key_file=bytes(realm.directory / "none"))
    assert refusal("demo/data", config=bytes(realm.directory / "none"))
    assert b"check the path" in lib.load().bulkhead_last_error()
    for fields in ({"size": 0}, {"size": 1 << 30}, {"flags": os.O_WRONLY}, {"flags": lib.NOFOLLOW},
                   {"memory_bytes": 1}):
        assert refusal("demo/data", **fields) == errno.EINVAL

    # A later program's longer options are fine until it uses the new field.
    later = lib.structure((lib.Options, "known"), (lib.c_uint64, "new"))()
    later.known = lib.Options(sizeof(later), lib.READ_ONLY, bytes(realm.config))
    volume = lib.make("connect", "demo/data", byref(later))
    assert errno_of(open_file, volume, "new", CREATE) == errno.EROFS
    assert errno_of(call, "mkdir", volume, "new", 0o777) == errno.EROFS
    call("disconnect", volume)
    later.new = 1
    assert errno_of(lib.make, "connect", "demo/data", byref(later)) == errno.EINVAL


def refuses_bad_arguments(realm):
    volume, other = connect(realm.config), connect(realm.config)
    file = open_file(volume, "arguments", CREATE)
    reader, writer = (open_file(volume, "arguments", mode) for mode in (os.O_RDONLY, os.O_WRONLY))
    queue = Queue(volume, 16)
    room = (lib.Completion * 2)()
    for expected, *arguments in [
            (errno.EBADF, "close", None), (errno.EBADF, "close", volume),
            (errno.EBADF, "sync", file), (errno.EBADF, "queue_close", None),
            (errno.EBADF, "pwrite", reader, b"x", 1, 0), (errno.EBADF, "pread", writer, room, 1, 0),
            (errno.EBADF, "ftruncate", reader, 0), (errno.EINVAL, "ftruncate", file, 1 << 63),
            (errno.EINVAL, "pread", file, None, 1, 0), (errno.EINVAL, "pread", file, room, 1, -1),
            (errno.EFBIG, "pwrite", file, b"xx", 2, (1 << 63) - 2),
            (errno.EINVAL, "fstat", file, None), (errno.EINVAL, "stat", volume, "/", 0, None),
            (errno.EINVAL, "stat", volume, "/", lib.NOREPLACE, byref(lib.Attr())),
            (errno.EINVAL, "unlink", volume, None), (errno.ENOENT, "unlink", volume, ""),
            (errno.EINVAL, "rename", volume, "arguments", None, 0),
            (errno.EINVAL, "rename", volume, "arguments", "b", lib.NOFOLLOW),
            (errno.EBUSY, "rmdir", volume, "/"), (errno.EBUSY, "rename", volume, "/", "b", 0),
            (errno.ENAMETOOLONG, "mkdir", volume, "n" * 256, 0),
            (errno.ENAMETOOLONG, "mkdir", volume, "./" * 2048, 0),
            (errno.EINVAL, "open", volume, "arguments", 0, 0, None),
            (errno.EINVAL, "submit", queue.handle, None, 1),
            (errno.EINVAL, "wait", queue.handle, room, 3, 2, 0),
            (errno.EINVAL, "wait", queue.handle, room, 1, 2, -2)]:
        assert errno_of(call, *arguments) == expected, arguments
    for flags in os.O_ACCMODE, os.O_TRUNC, os.O_PATH, os.O_TMPFILE, lib.READ_ONLY, lib.NOFOLLOW:
        assert errno_of(open_file, volume, "arguments", flags) == errno.EINVAL
    assert errno_of(Queue, volume, 0) == errno_of(Queue, volume, 65537) == errno.EINVAL

    changes = [("op", 0), ("op", 4), ("flags", 1), ("reserved", (0, 1)), ("buffer", None),
               ("offset", 1 << 63), ("file", None), ("file", writer), ("file", volume),
               ("file", open_file(other, "arguments"))]
    requests = queue.reads(file, [(0, 1)] * (len(changes) + 1))
    for request, change in zip(requests, changes):
        setattr(request, *change)
    assert queue.run(requests) == [-errno.EINVAL] * 6 + [-errno.EBADF] * 3 + [-errno.EXDEV, b""]

    assert queue.wait(5) == {}
    requests = queue.reads(file, [((1 << 63) - 2, 1)] * 20)
    assert (queue.submit(requests), queue.submit(requests[16:])) == (16, 0)
    assert queue.finish(requests[:16]) == [b""] * 16
    call("disconnect", volume)
    call("disconnect", other)


def reads_around_bad_servers(realm, doomed_reads=512):
    data = stored_file(realm, "faults", 8 * MIB)
    lines = []
    log = lib.LogFunction(lambda _, level, line: lines.append(
        (level, line, errno_of(call, "sync", volume))))
    volume = connect(config_with(realm, "impatient", read_timeout_sec=1))
    lib.load().bulkhead_set_log(log, None)
    file = open_file(volume, "faults")
    queue = Queue(volume)
    ranges = [(offset + 1, 20 * KIB) for offset in range(0, len(data), 256 * KIB)]
    for _ in range(2):
        assert queue.run(queue.reads(file, ranges)) == slices(data, ranges)

    # With every server frozen nothing ends. Then one dies with reads in flight, and one stays so.
    for server in realm.servers:
        server.freeze()
    queue.submit(requests := queue.reads(file, ranges))
    assert queue.wait(1, 30) == queue.wait(0) == {}
    abandoned = Queue(volume)
    abandoned.submit(untouched := abandoned.reads(file, ranges))
    call("queue_close", abandoned.handle)
    realm.servers[0].kill()
    for server in realm.servers[2:]:
        server.thaw()
    assert queue.finish(requests) == slices(data, ranges)
    assert queue.run(queue.reads(file, ranges)) == slices(data, ranges)
    assert {abandoned.contents(request) for request in untouched} == {b"?" * 20 * KIB}

    # Past the parity, each read fails or succeeds on its own.
    realm.servers[1].kill()
    realm.servers[2].kill()
    results = queue.run(queue.reads(file, ranges[:16]))
    assert {result == right or result
            for result, right in zip(results, slices(data, ranges))} == {True, -errno.EIO}
    # If each waited the timeout out in turn, a deep queue of these would outlast the test.
    crowd = Queue(volume, doomed_reads)
    doomed = crowd.reads(file, [ranges[results.index(-errno.EIO)]] * doomed_reads)
    assert set(crowd.run(doomed)) == {-errno.EIO}
    assert any(b"out of reach" in line for _, line, _ in lines)
    assert {code for _, _, code in lines} == {errno.EDEADLK}

    realm.mds.kill()
    realm.up()
    wait_until(lambda: queue.run(queue.reads(file, ranges)) == slices(data, ranges))
    call("disconnect", volume)
    lib.load().bulkhead_set_log(None, None)


def reads_around_bad_servers_in_a_deep_queue(realm):
    reads_around_bad_servers(realm, 4096)


def reports_lost_writes(realm):
    volume = connect(realm.config)
    file = open_file(volume, "lost", CREATE)
    call("fsync", file)
    client, = (client for client in realm.json("client", "list", "demo/data")
               if client["mount_point"].startswith("library:"))
    for server in realm.servers:
        server.freeze()
    pwrite(file, b"never stored")
    realm.cli("client", "evict", "demo/data", str(client["id"]))
    for server in realm.servers:
        server.thaw()
    queue = Queue(volume)
    assert queue.run([queue.request(lib.FSYNC, file)]) == [-errno.EIO]
    assert queue.run([queue.request(lib.WRITE, file, b"x"), *queue.reads(file, [(0, 1)])]
                     ) == [-errno.EIO] * 2
    assert errno_of(call, "close", file) == errno_of(call, "disconnect", volume) == errno.EIO
