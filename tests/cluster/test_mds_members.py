"""Mistakes and accidents around one of several MDS, none of which may cost a copy."""

import os
import shutil

import pytest

from families import check_members, grow_family
from harness import BIN, Child, wait_until, write_synced

TRIO = ("--mds", "3", "--servers", "2", "--ec", "1+1")


def test_a_start_without_the_disks_retires_nobody(make_realm):
    realm = make_realm(*TRIO)
    write_synced(realm.mnt / "file", b"data")
    realm.unmount()
    for mds in realm.all_mds:
        mds.stop()
        mds.data.rename(mds.home / "unmounted")
    strangers = [Child(mds.home / "stranger.log", BIN / "bulkhead-mds", "--config", mds.config)
                 for mds in realm.all_mds]
    for stranger in strangers:
        stranger.wait_until(lambda: stranger.log.read_text().count("or a new disk") >= 3)
    for mds, stranger in zip(realm.all_mds, strangers):
        stranger.stop()
        stranger.wait()
        shutil.rmtree(mds.data)
        (mds.home / "unmounted").rename(mds.data)
    realm.up()
    assert (realm.mnt / "file").read_bytes() == b"data"
    wait_until(lambda: [mds["up"] for mds in realm.json("mds", "list")] == [True] * 3)


def test_a_volume_that_could_not_be_made_leaves_nothing(make_realm):
    realm = make_realm(*TRIO)
    realm.etcd.stop()
    assert "etcd" in realm.refuses("volume", "create", "demo/new", "--storageset", "default")
    realm.up()
    assert [len(list(mds.data.glob("families/*"))) for mds in realm.all_mds] == [1, 1, 1]
    realm.cli("volume", "create", "demo/new", "--storageset", "default")
    assert realm.json("mds", "show")["families"] == 3


def test_a_long_entry_reaches_the_backups(make_realm):
    realm = make_realm(*TRIO)
    values = {str(index): os.urandom(60000) for index in range(60)}
    for name, value in values.items():
        (realm.mnt / name).touch()
        os.setxattr(realm.mnt / name, "user.value", value)
    realm.unmount()
    realm.primary().kill()
    other = realm.mount()
    assert {name: os.getxattr(other.path / name, "user.value") for name in values} == values


@pytest.mark.soak
def test_snapshots_and_clones_survive_a_failover_and_reach_a_wiped_mds(make_realm):
    realm = make_realm(*TRIO)
    members = grow_family(realm, "demo/data", realm.mnt)
    wiped = realm.primary()
    wiped.kill()
    check_members(realm, members)
    for index in range(8):
        realm.cli("snapshot", "create", f"demo/data@idle-{index}")
    realm.cli("snapshot", "delete", "demo/data@two")
    members["demo/data@idle-7"] = members.pop("demo/data@two")

    shutil.rmtree(wiped.data)
    realm.up()
    wait_until(realm.in_sync)
    others = [mds for mds in realm.all_mds if mds.name != wiped.name]
    for mds in others:
        realm.cli("mds", "handover", mds.address)
    wait_until(lambda: realm.primary().name == wiped.name)
    others[0].kill()
    # The idle snapshots have the same tables, which came once.
    tables = wiped.data.glob("families/*/volume-*/*.sst")
    assert max(table.stat().st_nlink for table in tables) >= 8
    realm.cli("volume", "clone", "demo/data-gone@left", "demo/heir")
    check_members(realm, {**members, "demo/heir": members["demo/data-gone@left"]})
    assert realm.json("fsck")["state"] == "clean"
