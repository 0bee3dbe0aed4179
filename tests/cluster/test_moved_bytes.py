"""Readers that know where a file's bytes were, after compaction has moved them."""

import mmap
import os
import random
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import libbulkhead as lib
from harness import BIN, KIB, MIB, SMALL, fsync_path, wait_until

FILE_BYTES = 2 * MIB
PIECE = 16 * KIB
BLOCK = 4 * KIB
RECORDS = 100  # too few to be merged


def contents(name):
    return random.Random(name).randbytes(FILE_BYTES)


def scatter(path):
    """Half of each chunk is dead, and the rest is out of order, so that all of it moves."""
    data = contents(path.name)
    offsets = list(range(0, FILE_BYTES, PIECE))
    random.Random(1).shuffle(offsets)
    with open(path, "wb", 0) as file:
        for offset in offsets:
            os.pwrite(file.fileno(), bytes(PIECE), offset)
            os.pwrite(file.fileno(), data[offset:offset + PIECE], offset)
        os.fsync(file.fileno())


def read_direct(fd, offset, length):
    with mmap.mmap(-1, length) as aligned:
        return aligned[:os.preadv(fd, [aligned], offset)]


def learn(path, flags=os.O_RDONLY):
    """Opens the file, and has its client fetch all its extents but only one unit."""
    direct = os.open(path, os.O_RDONLY | os.O_DIRECT)
    assert read_direct(direct, 0, BLOCK) == contents(path.name)[:BLOCK]
    fd = os.open(path, flags)
    os.close(direct)
    return fd


# Each of these learns the extents, yields for the move, and then yields the file's bytes.

def buffered(path):
    fd = learn(path)
    yield
    yield b"".join(iter(lambda: os.read(fd, 128 * KIB), b""))


def direct_backwards(path):
    fd = learn(path, os.O_RDONLY | os.O_DIRECT)
    yield
    pieces = [read_direct(fd, at, PIECE) for at in reversed(range(0, FILE_BYTES, PIECE))]
    yield b"".join(reversed(pieces))


def in_mid_stream(path):
    fd = learn(path, os.O_RDONLY | os.O_DIRECT)
    head = b"".join(read_direct(fd, at, PIECE) for at in range(0, 8 * PIECE, PIECE))
    yield
    yield head + b"".join(read_direct(fd, at, PIECE) for at in range(len(head), FILE_BYTES, PIECE))


def mapped(path):
    pages = mmap.mmap(learn(path), 0, prot=mmap.PROT_READ)
    yield
    yield pages[:]


def copied(path):
    """In pieces too small to be shared."""
    fd = learn(path)
    yield
    with open(path.with_suffix(".copy"), "w+b", 0) as copy:
        while os.copy_file_range(fd, copy.fileno(), 2 * PIECE):
            pass
        yield os.pread(copy.fileno(), FILE_BYTES, 0)


def library(volume, name, queued):
    file = lib.open_file(volume, name)
    assert lib.pread(file, 1) == contents(name)[:1]
    queue = lib.Queue(volume)
    yield
    ranges = [(at, 4 * PIECE) for at in range(0, FILE_BYTES, 4 * PIECE)]
    yield b"".join(queue.run(queue.reads(file, ranges))) if queued else lib.pread(file, FILE_BYTES)


def stopped(mount, name):
    """Its client gets SIGSTOP in the midst of reads."""
    fd, data = learn(mount.path / name, os.O_RDONLY | os.O_DIRECT), contents(name)
    reading, thawed = threading.Event(), threading.Event()

    def keep_reading():
        dice = random.Random(2)
        while not thawed.is_set():
            at = dice.randrange(0, FILE_BYTES, 8 * PIECE)
            assert read_direct(fd, at, 8 * PIECE) == data[at:at + 8 * PIECE]
            reading.set()

    reader = ThreadPoolExecutor(1).submit(keep_reading)
    wait_until(lambda: reading.is_set() or reader.done())
    mount.freeze()
    yield
    mount.thaw()
    thawed.set()
    reader.result()
    yield read_direct(fd, 0, FILE_BYTES)


def merged(path):
    data = contents(path.name)
    with open(path, "ab", 0) as file:
        for count in range(2 * RECORDS):
            if count == RECORDS:
                yield
            file.write(data[count:count + 1])
            os.fsync(file.fileno())
        file.write(data[2 * RECORDS:])
    yield path.read_bytes()


def stored_blocks(realm):
    """Each block of a pack that is not zeros, by its place. The first is the pack's own header."""
    blocks = {}
    for pack in (pack for server in realm.servers for pack in server.packs()):
        data = pack.read_bytes()
        blocks |= {(pack, at): data[at:at + BLOCK] for at in range(BLOCK, len(data), BLOCK)
                   if data[at:at + BLOCK].strip(b"\0")}
    return blocks


def remain(blocks):
    """Drops those that are no longer in their place, and returns whether any is left."""
    for (pack, at), block in list(blocks.items()):
        try:
            with open(pack, "rb", 0) as file:
                if os.pread(file.fileno(), BLOCK, at) == block:
                    return True
        except FileNotFoundError:
            pass
        del blocks[pack, at]
    return False


def readers_resume(realm):
    # Nothing moves without a full stripe. A snapshot's chunks move only because they are narrow.
    realm.servers[2].kill()
    scatter(realm.mnt / "past")
    realm.cli("snapshot", "create", "demo/data@then")
    (realm.mnt / "past").unlink()
    for name in "buffered direct stream mapped copied own pread queue stopped".split():
        scatter(realm.mnt / name)
    # A later fork would hang, closing its copy of a file whose client is stopped.
    restart = subprocess.Popen(
        ["sh", "-c", 'read go && exec "$@"', "-", BIN / "bulkhead", "local", "up", realm.directory],
        stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    other, volume = realm.mount().path, lib.connect(realm.config)
    readers = {
        "buffered": buffered(other / "buffered"),
        "direct": direct_backwards(other / "direct"),
        "stream": in_mid_stream(other / "stream"),
        "mapped": mapped(other / "mapped"),
        "copied": copied(other / "copied"),
        "past": buffered(other / ".snapshots/then/past"),
        "own": buffered(realm.mnt / "own"),
        "merged": merged(realm.mnt / "merged"),
        "pread": library(volume, "pread", queued=False),
        "queue": library(volume, "queue", queued=True),
        "stopped": stopped(realm.mount(), "stopped"),
    }
    for reader in readers.values():
        next(reader)
    fsync_path(realm.mnt)
    old = stored_blocks(realm)
    assert len(old) * BLOCK > 10 * FILE_BYTES

    restart.communicate(b"\n")
    assert restart.returncode == 0
    wait_until(lambda: not remain(old))
    for name, reader in readers.items():
        same = next(reader) == contents(name)
        assert same, name
    lib.call("disconnect", volume)


def test_paused_readers_resume(make_realm):
    realm = make_realm(*SMALL, mds={"lease_ms": 2000})
    lib.run_scene(readers_resume, realm)
