"""Scenes for test_library.py: what reaches the storage nodes, and when."""

import errno
import os
import threading
from collections import Counter

import libbulkhead as lib
from harness import KIB, MIB, fsync_path, wait_until
from libbulkhead import Queue, call, connect, errno_of, open_file, pwrite
from library_data import CREATE, config_with
from library_process import in_child, threads

UNIT_BYTES = 4 * KIB
COPIES = 2  # of a chunk of one unit, at 2+1


def stored_units(realm):
    units = Counter()
    for pack in (pack for server in realm.servers for pack in server.packs()):
        with open(pack, "rb") as file:
            units.update(iter(lambda: file.read(UNIT_BYTES), b""))
    del units[bytes(UNIT_BYTES)]
    return units


def salts_differ_after_fork(realm):
    def store(name):
        volume = connect(realm.config)
        pwrite(open_file(volume, name, CREATE), b"same" * KIB)
        call("disconnect", volume)

    before = stored_units(realm)
    store("before")
    in_child(lambda: store("child"))
    in_child(lambda: store("sibling"))
    store("after")
    added = stored_units(realm) - before
    # Each record's header is unique.
    assert [count for count in added.values() if count > 1] == [COPIES] * 4


def keeps_what_was_synced(realm):
    """Each way has a client of its own, since one sync may commit all that came before it."""
    data = os.urandom(10 * KIB)

    def queued(volume, op, file, data=b""):
        queue = Queue(volume)
        assert queue.run([queue.request(op, file, data)]) == [len(data)]

    def write_and_sync(way):
        volume = connect(realm.config, lib.COMMIT_ON_CLOSE if way == "close" else 0)
        flags = {"o_sync": os.O_SYNC, "o_dsync": os.O_DSYNC, "queued_o_sync": os.O_SYNC}.get(way, 0)
        file = open_file(volume, f"{way}/file", CREATE | flags)
        if way == "queued_o_sync":
            queued(volume, lib.WRITE, file, data)
        else:
            pwrite(file, data)
        if way == "queued_fsync":
            queued(volume, lib.FSYNC, file)
        elif not flags:
            call(way, volume if way == "sync" else file)

    ways = "o_sync", "o_dsync", "queued_o_sync", "fsync", "queued_fsync", "close", "sync"
    for way in ways:
        (realm.mnt / way).mkdir()
    fsync_path(realm.mnt)
    for way in ways:
        in_child(lambda: write_and_sync(way))
    for way in ways:
        assert (realm.mnt / way / "file").read_bytes() == data, way


def abandons_blocked_writes(realm):
    config = config_with(realm, "small", memory_limit="128M")
    volume = connect(config)
    plain, synced = (open_file(volume, name, CREATE | flags)
                     for name, flags in (("plain", 0), ("synced", os.O_SYNC)))
    call("sync", volume)

    def all_servers(action):
        for server in realm.servers:
            getattr(server, action)()

    def blocked_queue():
        """Its writes wait for a sync and for room."""
        queue = Queue(volume)
        queue.submit([queue.request(lib.WRITE, synced, b"x"),
                      queue.request(lib.WRITE, plain, bytes(40 * MIB))])
        assert queue.wait(1, 100) == {}
        return queue

    all_servers("freeze")
    queue = blocked_queue()
    assert errno_of(call, "queue_close", queue.handle) == errno.EIO
    wait_until(lambda: not threads("bh-queue"))

    # The rest can drain only once the queue is gone.
    queue = blocked_queue()
    results = []
    leaver = threading.Thread(target=lambda: results.extend(
        [errno_of(call, "disconnect", volume), lib.load().bulkhead_last_error()]))
    leaver.start()
    wait_until(lambda: not threads("bh-queue"))
    all_servers("thaw")
    leaver.join()
    assert results[0] == errno.EIO and results[1].startswith(b"2 of the queued"), results

    # A write that has finished need not be collected.
    volume = connect(config)
    queue = Queue(volume)
    queue.submit([queue.request(lib.WRITE, open_file(volume, "uncollected", CREATE), b"kept")])
    wait_until(lambda: lib.stat(volume, "uncollected").size)
    call("disconnect", volume)
    assert (realm.mnt / "uncollected").read_bytes() == b"kept"
