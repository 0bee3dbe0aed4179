"""What a snapshot holds while hosts are writing, and what each member costs."""

import contextlib
import errno
import os
import threading

import pytest

from harness import MIB, SMALL, wait_until, write_synced

RECORD_BYTES = 1000


def record(index):
    return str(index).encode().ljust(RECORD_BYTES, b".")


@contextlib.contextmanager
def appending(path):
    """Yields a list that has, at any moment, one item for each write that has returned."""
    returned, stopping = [], threading.Event()

    def append():
        with open(path, "wb", buffering=0) as file:
            while not stopping.wait(0.001):
                file.write(record(len(returned)))
                returned.append(None)

    thread = threading.Thread(target=append)
    thread.start()
    try:
        wait_until(lambda: returned)
        yield returned
    finally:
        stopping.set()
        thread.join()


def test_a_snapshot_has_every_write_that_had_returned(make_realm):
    realm = make_realm(*SMALL)
    other = realm.mount()
    floors = []
    with appending(realm.mnt / "a") as first, appending(other.path / "b") as second:
        for index in range(4):
            if index == 2:
                realm.mds.kill()
                realm.up()
            (other.path / f"dir-{index}").mkdir()
            floors.append({"a": len(first), "b": len(second)})
            realm.cli("snapshot", "create", f"demo/data@s{index}")
    for index, floor in enumerate(floors):
        root = realm.mnt / ".snapshots" / f"s{index}"
        assert sorted(os.listdir(root)) == ["a", "b", *(f"dir-{i}" for i in range(index + 1))]
        for name, count in floor.items():
            held = (root / name).read_bytes()
            assert len(held) >= count * RECORD_BYTES
            assert held == b"".join(map(record, range(len(held) // RECORD_BYTES)))


def test_each_member_shows_what_only_it_holds_and_the_quota_counts_it(make_realm):
    realm = make_realm(*SMALL)

    def own_mib(name):
        return realm.json("snapshot", "show", f"demo/data@{name}")["own_bytes"] / MIB

    write_synced(realm.mnt / "both", os.urandom(4 * MIB))
    write_synced(realm.mnt / "first", os.urandom(8 * MIB))
    realm.cli("snapshot", "create", "demo/data@one")
    (realm.mnt / "first").unlink()
    wait_until(lambda: own_mib("one") == 8)
    realm.cli("snapshot", "create", "demo/data@two")
    (realm.mnt / "both").unlink()
    wait_until(lambda: realm.json("volume", "show", "demo/data")["inodes"] == 1)
    assert (own_mib("one"), own_mib("two")) == (8, 0)

    realm.cli("volume", "set", "demo/data", "--quota", "14M")
    realm.remount()
    with pytest.raises(OSError) as refusal:
        write_synced(realm.mnt / "new", bytes(6 * MIB))
    assert refusal.value.errno == errno.EDQUOT
    realm.cli("snapshot", "delete", "demo/data@one")
    wait_until(lambda: own_mib("two") == 4)
    write_synced(realm.mnt / "new", bytes(6 * MIB))
