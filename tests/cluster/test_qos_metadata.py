"""Caps on metadata ops. These check the upper bound; tests/bench measures how close it gets."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import SMALL, fsync_path, wait_until

CAP = 100
IN_FORCE_SEC = 2
BURST_OPS = CAP // 10 + 1


def make_files(directory, count):
    directory.mkdir()
    for index in range(count):
        (directory / str(index)).touch(exist_ok=False)
    fsync_path(directory)


def fill_under_cap(roots, name, count):
    """Each mount makes its files at once, and then finds the other's."""
    began = time.monotonic()
    with ThreadPoolExecutor() as pool:
        list(pool.map(make_files, [root / f"{name}{index}" for index, root in enumerate(roots)],
                      [count] * len(roots)))
    assert len(roots) * count <= CAP * (time.monotonic() - began) + BURST_OPS
    for index, root in enumerate(reversed(roots)):
        assert sorted(map(int, os.listdir(root / f"{name}{index}"))) == list(range(count))


def clients(realm):
    return {client["id"] for client in realm.json("client", "list")}


def test_two_mounts_share_a_cap_also_after_a_restart(small_realm):
    realm = small_realm
    realm.cli("volume", "set", "demo/data", "--max-metadata-ops", str(CAP))
    set_at = time.monotonic()
    roots = [realm.mnt, realm.mount().path]
    joined = clients(realm)
    time.sleep(max(set_at + IN_FORCE_SEC - time.monotonic(), 0))
    fill_under_cap(roots, "before", 100)

    realm.mds.kill()
    realm.up()
    fill_under_cap(roots, "after", 60)
    assert clients(realm) == joined and len(joined) == 2


@pytest.mark.soak
def test_a_cap_survives_failover_and_holds_up_no_snapshot(make_realm):
    realm = make_realm(*SMALL, "--mds", "3", mds={"lease_ms": 3000})
    roots = [realm.mnt, realm.mount().path]
    joined = clients(realm)
    storm = realm.mnt / "storm"
    storm.mkdir()
    made = []

    def rage():
        while not (realm.directory / "calm").exists():
            (storm / str(len(made))).touch(exist_ok=False)
            made.append(None)

    with ThreadPoolExecutor() as pool:
        raging = pool.submit(rage)
        try:
            wait_until(lambda: len(made) > 3000)
            realm.cli("volume", "set", "demo/data", "--max-metadata-ops", "10")
            time.sleep(4)  # longer than a lease; what was buffered would take minutes
            count = len(made)
            realm.cli("snapshot", "create", "demo/data@during")
        finally:
            (realm.directory / "calm").touch()
        raging.result()
    realm.cli("volume", "set", "demo/data", "--max-metadata-ops", str(CAP))
    assert len(os.listdir(roots[1] / ".snapshots/during/storm")) >= count
    assert len(os.listdir(roots[1] / "storm")) == len(made)

    time.sleep(IN_FORCE_SEC)
    wait_until(realm.in_sync)
    realm.primary().kill()
    fsync_path(roots[0])
    wait_until(lambda: realm.run("client", "list").returncode == 0)
    fill_under_cap(roots, "after", 200)
    assert clients(realm) == joined
