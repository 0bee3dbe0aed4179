"""Storage nodes compact and widen chunks, with no client mounted."""

import os
import random

import pytest

from harness import KIB, MIB, fsync_path, wait_until, write_synced
from rest import Rest

FILE_BYTES = 4 * MIB
OVERWRITES = 1000
SMALL_FILES = 250


def stored_bytes(realm):
    return sum(sum(server.packs().values()) for server in realm.servers)


def compacted_bytes(realm, beyond):
    """Waits until more than `beyond` has been moved, and nothing is left to do."""
    admin = Rest.of(realm)

    def settled():
        volume = admin.get("/v1/tenants/demo/volumes/data")
        return not volume["compacting"] and volume["compacted_bytes"] > beyond and volume
    return wait_until(settled)["compacted_bytes"]


def churn(mnt, rng):
    """Returns what each file that is left should hold."""
    big = bytearray(rng.randbytes(FILE_BYTES))
    write_synced(mnt / "big", big)
    with open(mnt / "big", "r+b", buffering=0) as file:
        for _ in range(OVERWRITES):
            offset = rng.randrange(0, FILE_BYTES, 4 * KIB)
            big[offset:offset + 4 * KIB] = data = rng.randbytes(4 * KIB)
            os.pwrite(file.fileno(), data, offset)
    files = {f"small-{index}": rng.randbytes(16 * KIB) for index in range(SMALL_FILES)}
    for name, data in files.items():
        (mnt / name).write_bytes(data)
    fsync_path(mnt)
    for name in rng.sample(sorted(files), SMALL_FILES * 9 // 10):
        (mnt / name).unlink()
        del files[name]
    return {**files, "big": bytes(big)}


def rot(servers):
    for pack in (pack for server in servers for pack in server.packs()):
        with open(pack, "r+b") as file:
            file.write(b"x" * pack.stat().st_size)
            os.fsync(file.fileno())


def check_rotten_sources(realm, rng):
    """Rot within the parity is decoded around, and rot beyond it never turns into data."""
    moved = compacted_bytes(realm, -1)
    data = rng.randbytes(2 * MIB)
    write_synced(realm.mnt / "lost", data)
    rot(realm.servers)
    write_synced(realm.mnt / "damaged", data)
    rot(realm.servers[:2])
    for name in ("lost", "damaged"):
        os.truncate(realm.mnt / name, 1200 * KIB)
    fsync_path(realm.mnt)
    compacted_bytes(realm, moved)
    realm.remount()
    assert (realm.mnt / "damaged").read_bytes() == data[:1200 * KIB]
    with pytest.raises(OSError, match="Input/output error"):
        (realm.mnt / "lost").read_bytes()


def test_space_comes_back_and_narrow_stripes_widen(make_realm):
    realm = make_realm(mds={"lease_ms": 2000})
    rng = random.Random(1)
    files = churn(realm.mnt, rng)
    realm.unmount()
    moved = compacted_bytes(realm, 0)
    fresh_bytes = sum(map(len, files.values())) * 6 // 4
    wait_until(lambda: stored_bytes(realm) < 1.2 * fresh_bytes)

    # A snapshot shares the narrow chunks, and they are widened all the same.
    realm.up()
    assert compacted_bytes(realm, 0) == moved
    before = stored_bytes(realm)
    for server in realm.servers[:2]:
        server.kill()
    files["narrow"] = rng.randbytes(4 * MIB)
    write_synced(realm.mnt / "narrow", files["narrow"])
    realm.cli("snapshot", "create", "demo/data@outage")
    assert stored_bytes(realm) - before >= 2 * len(files["narrow"])
    realm.remount()
    realm.unmount()
    assert compacted_bytes(realm, moved) == moved + len(files["narrow"])
    wait_until(lambda: stored_bytes(realm) - before < 1.6 * len(files["narrow"]))

    # The new parities are right too.
    realm.up()
    for server in realm.servers[-2:]:
        server.kill()
    for name, data in files.items():
        assert (realm.mnt / name).read_bytes() == data, name
    assert (realm.mnt / ".snapshots/outage/narrow").read_bytes() == files["narrow"]

    realm.up()
    check_rotten_sources(realm, rng)
