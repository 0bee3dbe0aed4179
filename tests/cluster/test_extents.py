"""Files of many extents: merging tiny ones, the bound on their number, and cutting in steps."""

import errno
import os
import random
from concurrent.futures import ThreadPoolExecutor

from harness import (KIB, MIB, SMALL, edit_config, fsync_path, refused, run, succeeded,
                     wait_until, write_synced)
from syscalls import outcome

UNIT = 4 * KIB
PUNCH = "fallocate", "--punch-hole"
TOO_BIG = os.strerror(errno.EFBIG)


def used_bytes(mount):
    """Under a quota, which counts every unit that an extent spans."""
    fsync_path(mount)
    status = os.statvfs(mount)
    return (status.f_blocks - status.f_bfree) * status.f_frsize


def append(path, data):
    with open(path, "ab", 0) as file:
        file.write(data)


def holes(path):
    with open(path, "rb", 0) as file:
        found, at, size = [], 0, path.stat().st_size
        while (start := file.seek(at, os.SEEK_HOLE)) < size:
            at = file.seek(start, os.SEEK_DATA)
            found.append((start, at))
        return found


def hosts_take_turns_to_append(realm, other):
    dice, model = random.Random(1), b""
    for turn in range(300):
        record = dice.randbytes(dice.randrange(1, 100))
        append([realm.mnt, other.path][turn % 2] / "log", record)
        model += record
    assert (realm.mnt / "log").read_bytes() == (other.path / "log").read_bytes() == model
    assert used_bytes(realm.mnt) < 100 * UNIT
    (realm.mnt / "log").unlink()


def tiny_overwrites_leave_holes_and_bytes_alone(realm, other):
    dice, path = random.Random(2), realm.mnt / "table"
    model = bytearray(dice.randbytes(100 * KIB))
    write_synced(path, model)
    gaps = [(start, start + 3) for start in range(10000, len(model), 20000)]
    for start, end in gaps:
        succeeded(run(*PUNCH, "--offset", str(start), "--length", "3", path))
        model[start:end] = bytes(3)
    with open(path, "r+b", 0) as file:
        for turn in range(2000):
            offset = dice.randrange(len(model) - 5)
            if not any(start - 5 < offset < end for start, end in gaps):
                model[offset:offset + 5] = data = dice.randbytes(5)
                os.pwrite(file.fileno(), data, offset)
            if turn % 100 == 0:
                os.fsync(file.fileno())
    mine, theirs = path.stat(), (other.path / "table").stat()
    assert (mine.st_mtime_ns, mine.st_ctime_ns) == (theirs.st_mtime_ns, theirs.st_ctime_ns)
    assert (other.path / "table").read_bytes() == model and holes(other.path / "table") == gaps
    assert used_bytes(realm.mnt) < 600 * UNIT  # of nearly 4,000 extents
    path.unlink()


def merging_loses_no_write_of_another_host(realm, other):
    """One host appends, and so merges, while the other changes the bytes that it merges."""
    count, here, there = 400, realm.mnt / "race", other.path / "race"
    here.touch()

    def write_records():
        with open(here, "ab", 0) as file:
            for _ in range(count):
                file.write(b"abc")
                append(realm.mnt / "between", b"-")  # so that no record continues the last

    with ThreadPoolExecutor() as pool, open(there, "r+b", 0) as file:
        writer = pool.submit(write_records)
        for index in range(0, count, 5):
            wait_until(lambda: there.stat().st_size > 3 * index or writer.done())
            os.pwrite(file.fileno(), b"X", 3 * index)
        writer.result()
    assert here.read_bytes() == there.read_bytes() == (b"Xbc" + b"abc" * 4) * (count // 5)
    (realm.mnt / "between").unlink()
    wait_until(lambda: used_bytes(realm.mnt) < count // 2 * UNIT)
    here.unlink()


def write_once_files_are_left_alone(realm, other):
    """The MDS would evict a client that tried."""
    realm.cli("volume", "create", "demo/audit", "--storageset", "default", "--write-once",
              "--retention", "1d")
    audit = realm.mount(volume="demo/audit")
    for index in range(150):
        for name in "ab":
            append(audit.path / name, bytes([index]))
    fsync_path(audit.path)
    assert (audit.path / "a").read_bytes() == bytes(range(150))
    assert "evicted" not in audit.log.read_text()


def appends_go_on_up_to_the_quota(realm, other):
    write_synced(realm.mnt / "bulk", bytes(15 * MIB))
    realm.cli("snapshot", "create", "demo/data@keeps")
    model = b""
    with open(realm.mnt / "last", "ab", 0) as file:
        while (result := outcome(file.write, record := os.urandom(1500))) == len(record):
            os.fsync(file.fileno())
            model += record
    assert result == os.strerror(errno.EDQUOT)
    assert (other.path / "last").read_bytes() == model
    assert used_bytes(realm.mnt) > 16 * MIB - 64 * KIB


def test_tiny_extents_are_merged(make_realm):
    realm = make_realm(*SMALL)
    realm.cli("volume", "set", "demo/data", "--quota", "16M")
    realm.remount()
    other = realm.mount()
    for scene in (hosts_take_turns_to_append, tiny_overwrites_leave_holes_and_bytes_alone,
                  merging_loses_no_write_of_another_host, write_once_files_are_left_alone,
                  appends_go_on_up_to_the_quota):
        scene(realm, other)
    assert "evicted" not in realm.client.log.read_text() + other.log.read_text()


def write_islands(path, count):
    """A byte in every 16, each an extent that nothing can merge. Returns the contents."""
    with open(path, "wb", 0) as file:
        for index in range(count):
            os.pwrite(file.fileno(), b"x", 16 * index + 15)
        os.fsync(file.fileno())
    return bytearray((bytes(15) + b"x") * count)


def writes_and_holes_stop_at_the_bound(strict):
    with open(strict.path / "full", "wb", 0) as file:
        for _ in range(200):  # these replace each other, whatever the client guesses
            os.pwrite(file.fileno(), bytes(UNIT), 0)
        count = 1
        while (result := outcome(os.pwrite, file.fileno(), b"x", count * 2 * UNIT)) == 1:
            count += 1
        assert result == TOO_BIG and 90 < count <= 100
        assert TOO_BIG in refused(run(*PUNCH, "--offset", "1", "--length", "1", file.name))
        succeeded(run(*PUNCH, "--offset", str(UNIT), "--length", str(20 * UNIT), file.name))
        assert os.pwrite(file.fileno(), b"y", 3 * UNIT) == 1
        os.fsync(file.fileno())
    assert strict.log.read_text().count("as many extents as a file may") == 1


def appends_of_two_hosts_stop_at_the_bound(hosts):
    """Whole units are never merged, and each host's lie in chunks of its own."""
    count = 0
    while not (result := outcome(append, hosts[count % 2].path / "log", bytes([count]) * UNIT)):
        count += 1
    assert result == TOO_BIG and 90 < count <= 100
    for host in hosts:
        assert outcome(append, host.path / "log", b"x") == TOO_BIG
        assert (host.path / "log").read_bytes() == b"".join(bytes([i]) * UNIT for i in range(count))


def many_extents_go_in_pages_and_steps(realm, other):
    here, there = realm.mnt / "islands", other.path / "islands"
    model = write_islands(here, 10000)
    with open(here, "r+b", 0) as file:
        realm.mds.kill()  # the lease is reasserted, and a listing names the file
        realm.up()
        os.fsync(file.fileno())
    sizes = {entry.name: entry.stat().st_size for entry in os.scandir(other.path)}
    assert sizes["islands"] == len(model)
    with open(here, "rb", 0) as source, open(realm.mnt / "copy", "wb", 0) as copy:
        assert os.copy_file_range(source.fileno(), copy.fileno(), 70000) == 70000
    assert (other.path / "copy").read_bytes() == model[:70000]

    # Only the last step of a truncation may be lost with its client.
    doomed = realm.mount()
    os.truncate(doomed.path / "copy", 0)
    doomed.kill()
    client, = (client for client in realm.json("client", "list") if client["pid"] == doomed.pid)
    realm.cli("client", "evict", "demo/data", str(client["id"]))
    assert (other.path / "copy").read_bytes() in (model[:16 * 4096 + 15], b"")
    (realm.mnt / "copy").unlink()

    # More than one step takes, for a client that has never seen them and for one that has.
    succeeded(run(*PUNCH, "--offset", "80000", "--length", "70000", there))
    model[80000:150000] = bytes(70000)
    assert here.read_bytes() == model
    os.truncate(here, 1000)
    os.truncate(here, 200000)
    assert there.read_bytes() == model[:1000].ljust(200000, b"\0")


def test_bounds(make_realm):
    realm = make_realm(*SMALL)
    edit_config(realm.config, max_file_extents=100)
    strict = [realm.mount(), realm.mount()]
    writes_and_holes_stop_at_the_bound(strict[0])
    appends_of_two_hosts_stop_at_the_bound(strict)
    many_extents_go_in_pages_and_steps(realm, strict[0])
    assert "evicted" not in realm.client.log.read_text() + strict[0].log.read_text()
