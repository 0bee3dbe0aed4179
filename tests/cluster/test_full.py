"""A full StorageSet refuses writes, and loses none that it accepted."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import KIB, MIB, SMALL, wait_until, write_synced
from syscalls import outcome

NO_SPACE = os.strerror(errno.ENOSPC)


def fill(path, block):
    """Returns how many blocks were accepted."""
    with open(path, "wb", 0) as file:
        count = 0
        while (written := outcome(file.write, block)) == len(block):
            count += 1
        assert written == NO_SPACE
        os.fsync(file.fileno())
    return count


@pytest.mark.parametrize("mds_count, shape", [
    pytest.param("1", SMALL, id="1"), pytest.param("3", SMALL, id="3", marks=pytest.mark.soak),
    pytest.param("3", (), id="3-wide", marks=pytest.mark.soak)])
def test_several_volumes_and_hosts_fill_it_at_once(make_realm, mds_count, shape):
    realm = make_realm(*shape, "--mds", mds_count, server={"target_capacity": "40M"})
    realm.cli("volume", "create", "demo/second", "--storageset", "default")
    old = os.urandom(3 * MIB)
    write_synced(realm.mnt / "old", old)
    free = os.statvfs(realm.mnt).f_bavail * os.statvfs(realm.mnt).f_frsize
    paths = [realm.mnt / "0", realm.mount().path / "1",
             realm.mount(volume="demo/second").path / "2"]
    blocks = [os.urandom(size) for size in (512 * KIB, 100 * KIB, 500 * KIB)]
    with ThreadPoolExecutor(3) as pool:
        counts = list(pool.map(fill, paths, blocks))
    assert sum(count * len(block) for count, block in zip(counts, blocks)) > 0.8 * free

    realm.remount()
    assert (realm.mnt / "old").read_bytes() == old
    for path, block, count in zip(paths, blocks, counts):
        assert path.read_bytes() == block * count
        path.unlink()
    wait_until(lambda: outcome(write_synced, realm.mnt / "new", bytes(32 * MIB)) is None)
