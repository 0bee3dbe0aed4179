"""Mistakes and accidents around one of several MDS, none of which may cost a copy."""

import os
import shutil

from harness import BIN, Child, wait_until, write_synced


def test_a_start_without_the_disks_retires_nobody(make_realm):
    realm = make_realm("--mds", "3")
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
    realm = make_realm("--mds", "3")
    realm.etcd.stop()
    assert "etcd" in realm.refuses("volume", "create", "demo/new", "--storageset", "default")
    realm.up()
    assert [len(list(mds.data.glob("families/*"))) for mds in realm.all_mds] == [1, 1, 1]
    realm.cli("volume", "create", "demo/new", "--storageset", "default")
    assert realm.json("mds", "show")["families"] == 3


def test_a_long_entry_reaches_the_backups(make_realm):
    realm = make_realm("--mds", "3")
    values = {str(index): os.urandom(60000) for index in range(60)}
    for name, value in values.items():
        (realm.mnt / name).touch()
        os.setxattr(realm.mnt / name, "user.value", value)
    realm.unmount()
    realm.primary().kill()
    other = realm.mount()
    assert {name: os.getxattr(other.path / name, "user.value") for name in values} == values
