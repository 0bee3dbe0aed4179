"""Quotas on bytes and inodes, of volumes and of tenants."""

import errno
import itertools
import os
from concurrent.futures import ThreadPoolExecutor

from harness import KIB, MIB, SMALL, fsync_path, wait_until
from syscalls import outcome

OVER = os.strerror(errno.EDQUOT)
BLOCK = 64 * KIB


def fill(path):
    """Writes until the quota is reached, and returns how much was accepted."""
    with open(path, "wb", 0) as file:
        while (result := outcome(file.write, b"q" * BLOCK)) == BLOCK:
            pass
        assert result == OVER
        os.fsync(file.fileno())
        return file.tell()


def populate(directory):
    """Makes files until the quota is reached, and returns how many."""
    for count in itertools.count():
        if result := outcome((directory / f"{directory.parent.name}-{count}").touch):
            assert result == OVER
            fsync_path(directory)
            return count


def in_parallel(function, paths):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(function, paths))


def df(path):
    status = os.statvfs(path)
    return status.f_blocks * status.f_frsize, status.f_bfree * status.f_frsize


def df_inodes(path):
    status = os.statvfs(path)
    return status.f_files, status.f_ffree


def test_a_volumes_quotas_hold_across_hosts(make_realm):
    realm = make_realm(*SMALL)
    hosts = [realm.mnt, realm.mount().path, realm.mount().path]
    realm.cli("volume", "set", "demo/data", "--quota", "24M", "--quota-inodes", "100")
    for host in hosts:
        assert df(host) == (24 * MIB, 24 * MIB) and df_inodes(host) == (100, 99)

    accepted = in_parallel(fill, [host / f"big-{index}" for index, host in enumerate(hosts)])
    assert sum(accepted) == 24 * MIB and df(realm.mnt) == (24 * MIB, 0)
    for index, length in enumerate(accepted):
        assert (hosts[index - 1] / f"big-{index}").read_bytes() == b"q" * length
    largest = accepted.index(max(accepted))
    (realm.mnt / f"big-{largest}").unlink()
    assert fill(realm.mnt / "again") == max(accepted)

    (realm.mnt / "shared").mkdir()
    made = in_parallel(populate, [host / "shared" for host in hosts])
    assert sum(made) == len(os.listdir(realm.mnt / "shared")) == 95
    assert outcome(os.mkdir, realm.mnt / "directory") == OVER
    assert outcome(os.symlink, "target", realm.mnt / "symlink") == OVER
    os.link(realm.mnt / "again", realm.mnt / "link")
    next((realm.mnt / "shared").iterdir()).unlink()
    (realm.mnt / "directory").mkdir()

    realm.cli("volume", "set", "demo/data", "--quota", "25M", "--quota-inodes", "none")
    assert fill(hosts[1] / "raised") == MIB
    assert "evicted" not in realm.mds.log.read_text()


def test_a_tenants_quotas_span_its_volumes(make_realm):
    realm = make_realm(*SMALL)
    realm.cli("volume", "create", "demo/other", "--storageset", "default", "--quota", "12M")
    other = realm.mount(volume="demo/other").path
    realm.cli("tenant", "set", "demo", "--quota", "16M", "--quota-inodes", "50")
    assert df(realm.mnt) == (16 * MIB, 16 * MIB) and df(other) == (12 * MIB, 12 * MIB)

    (realm.mnt / "first").write_bytes(b"q" * 6 * MIB)
    assert fill(other / "second") == 10 * MIB
    assert df(other) == df(realm.mnt) == (16 * MIB, 0)

    realm.mds.kill()
    realm.up()
    (other / "second").unlink()
    fsync_path(other)
    wait_until(lambda: df(realm.mnt) == (16 * MIB, 10 * MIB) and df_inodes(other) == (50, 47))

    # What was accepted before the limit fell is kept.
    for index in range(40):
        (realm.mnt / str(index)).write_bytes(b"kept")
    realm.cli("tenant", "set", "demo", "--quota", "1M", "--quota-inodes", "1")
    fsync_path(realm.mnt)
    assert df_inodes(other) == (1, 0) and outcome((other / "late").touch) == OVER
    assert "evicted" not in realm.mds.log.read_text()


def test_shared_data_counts_once_and_goes_with_its_last_holder(make_realm):
    realm = make_realm(*SMALL)
    realm.cli("volume", "set", "demo/data", "--quota", "12M")
    (realm.mnt / "original").write_bytes(os.urandom(8 * MIB))
    fsync_path(realm.mnt)
    with open(realm.mnt / "original", "rb") as source, open(realm.mnt / "copy", "wb") as target:
        while os.copy_file_range(source.fileno(), target.fileno(), 8 * MIB):
            pass
    realm.cli("snapshot", "create", "demo/data@early")
    realm.cli("volume", "clone", "demo/data@early", "demo/clone")
    clone = realm.mount(volume="demo/clone").path
    assert (clone / "copy").stat().st_size == 8 * MIB
    assert fill(realm.mnt / "rest") == 4 * MIB and fill(clone / "more") == 0

    realm.cli("volume", "set", "demo/data", "--quota", "11M")
    realm.cli("snapshot", "create", "demo/data@full")
    for root in (realm.mnt, clone):
        for path in root.iterdir():
            path.unlink()
        fsync_path(root)
    wait_until(lambda: realm.json("volume", "show", "demo/clone")["inodes"] == 1
               and realm.json("snapshot", "show", "demo/data@full")["own_bytes"] == 4 * MIB)
    assert df(realm.mnt) == (11 * MIB, 0)

    realm.cli("snapshot", "delete", "demo/data@full")
    wait_until(lambda: df(realm.mnt) == (11 * MIB, 3 * MIB))
    assert fill(clone / "again") == 3 * MIB
    realm.cli("snapshot", "delete", "demo/data@early")
    wait_until(lambda: df(realm.mnt) == (11 * MIB, 8 * MIB))
    assert fill(realm.mnt / "last") == 8 * MIB
    assert "evicted" not in realm.mds.log.read_text()
