"""Backups of metadata, their pins, and restoring them."""

import contextlib
import json
import os
import random
import shutil

import pytest

from families import QUICK_COMPACTION, check_members, grow_family, write_moved
from harness import (BIN, KIB, MIB, SMALL, edit_config, fsync_path, read_config, refused, run,
                     succeeded, wait_until, write_synced)
from rest import Rest

SIZES = [1, 5000, 300 * KIB, 2 * MIB + 17, 9 * MIB]


@pytest.fixture
def realm(small_realm):
    return small_realm


def fill(root, seed, sizes=SIZES):
    (root / "deep/er").mkdir(parents=True, exist_ok=True)
    files = {f"deep/er/{index}": random.Random(f"{seed}{index}").randbytes(size)
             for index, size in enumerate(sizes)}
    for name, data in files.items():
        write_synced(root / name, data)
    fsync_path(root)
    return files


def check(root, files):
    for name, data in files.items():
        assert (root / name).read_bytes() == data, name


def stored_bytes(realm):
    return sum(target["used_bytes"] for target in realm.json("target", "list"))


def erase_everything(realm):
    """Unmounting closes the client's chunk ids, so that all it wrote may die."""
    shutil.rmtree(realm.mnt / "deep")
    realm.unmount()
    wait_until(lambda: realm.json("volume", "show", "demo/data")["used_bytes"] == 0)


def restore(mds, backup, *options):
    return run(BIN / "bulkhead-mds", "--config", mds.config, "--restore", backup, *options)


def lose_mds(realm):
    for mds in realm.all_mds:
        mds.kill()
        shutil.rmtree(mds.data)


def start_held(realm):
    """`local up` starts every daemon, adds any node that the realm lacks, and cannot mount."""
    result = realm.run("local", "up", realm.directory)
    assert result.returncode == 1 and "backup resume" in result.stderr.splitlines()[-1]


def await_nodes(realm):
    wait_until(lambda: all(node["state"] == "up" for node in realm.json("node", "list")))


def test_old_bytes_come_back_after_everything_is_deleted_and_the_mds_is_lost(make_realm, workspace):
    realm = make_realm(*SMALL, server={"sweep_interval_sec": 1})
    old = fill(realm.mnt, "old")
    os.link(realm.mnt / "deep/er/0", realm.mnt / "deep/twin")
    os.symlink("er/1", realm.mnt / "deep/link")
    os.setxattr(realm.mnt / "deep/er/1", "user.note", b"kept")
    fsync_path(realm.mnt)
    backup = workspace / "backup"
    made = realm.json("backup", "create", "--out", backup)
    assert [(row["id"], row["state"]) for row in realm.json("backup", "list")] == [
        (made["id"], "complete")]
    assert backup.stat().st_mode & 0o777 == 0o700
    assert {file.stat().st_mode & 0o777 for file in backup.iterdir()} == {0o600}

    fill(realm.mnt, "new", [40 * MIB, *SIZES[1:]])
    newest_inode = max(path.stat().st_ino for path in realm.mnt.rglob("*"))
    wait_until(lambda: stored_bytes(realm) > 90 * MIB)
    erase_everything(realm)
    wait_until(lambda: stored_bytes(realm) < 20 * MIB)
    assert realm.json("backup", "show", backup)["volumes"][0]["retained_bytes"] >= sum(SIZES)
    assert realm.json("backup", "verify", backup, "--deep")["state"] == "clean"
    assert realm.json("fsck")["state"] == "clean"

    realm.cli("volume", "create", "demo/later", "--storageset", "default")
    later = realm.mount(volume="demo/later")
    write_synced(later.path / "file", bytes(20 * MIB))
    assert later.unmount() == 0
    later_host = realm.directory / "later.config"
    later_host.write_text(realm.config.read_text())
    edit_config(later_host, credential=workspace / "later.pem")
    realm.cli("volume", "credential", "demo/data", "--out", workspace / "later.pem")
    later_family = realm.json("volume", "show", "demo/later")["family"]
    realm.up()
    write_synced(realm.mnt / "after", bytes(30 * MIB))
    stale = os.open(realm.mnt / "after", os.O_WRONLY)

    lose_mds(realm)
    succeeded(restore(realm.mds, backup))
    realm.run("local", "up", realm.directory)
    await_nodes(realm)
    (workspace / "early").mkdir()
    assert "backup resume" in realm.refuses("mount", "demo/data", workspace / "early")
    assert "backup resume" in realm.refuses("backup", "create", "--out", workspace / "second")
    assert stored_bytes(realm) > 90 * MIB
    assert "Resumed 1 volume" in realm.cli("backup", "resume")
    with pytest.raises(OSError):
        os.pwrite(stale, b"after the restore", 30 * MIB)
        os.fsync(stale)
    with contextlib.suppress(OSError):
        os.close(stale)

    realm.cli("volume", "credential", "demo/data", "--out", workspace / "next.pem")
    assert "revoked" in refused(run(BIN / "bulkhead", "--config", later_host, "mount", "demo/data",
                                    workspace / "early"))

    fresh = realm.mount()
    assert os.listdir(fresh.path) == ["deep"]
    assert "no longer the volume" in realm.client.log.read_text()
    wait_until(lambda: "Input/output" in run("ls", realm.mnt).stderr)
    assert len(realm.json("client", "list")) == 1
    check(fresh.path, {**old, "deep/twin": old["deep/er/0"], "deep/link": old["deep/er/1"]})
    assert os.getxattr(fresh.path / "deep/er/1", "user.note") == b"kept"
    write_synced(fresh.path / "next", b"next")
    assert (fresh.path / "next").stat().st_ino > newest_inode + (1 << 20)
    # What was written since goes, and the volume that the realm no longer knows stays.
    wait_until(lambda: stored_bytes(realm) < 50 * MIB)
    assert stored_bytes(realm) > 45 * MIB
    realm.cli("volume", "create", "demo/other", "--storageset", "default")
    assert realm.json("volume", "show", "demo/other")["family"] > later_family
    assert realm.json("backup", "verify", backup)["state"] == "clean"
    assert realm.json("fsck", "--deep")["state"] == "clean"
    # The networks' ledger has a last id, though no network was ever made.
    realm.cli("backup", "create", "--out", workspace / "second")
    assert b"WH\x08\x01\x10" in (workspace / "second/realm.image").read_bytes()


def test_a_deleted_backup_frees_its_space_and_is_not_trusted(realm, workspace):
    fill(realm.mnt, "old")
    backup = workspace / "backup"
    realm.cli("backup", "create", "--out", backup)
    erase_everything(realm)
    assert "backup release" in realm.refuses("volume", "delete", "demo/data", "--force")
    wait_until(lambda: stored_bytes(realm) > sum(SIZES))
    realm.cli("backup", "delete", backup)
    assert realm.json("backup", "list") == []
    wait_until(lambda: stored_bytes(realm) == 0)
    assert "was deleted" in realm.refuses("backup", "verify", backup)

    realm.mds.stop()
    assert "does not pin" in refused(restore(realm.mds, backup, "--volume", "demo/data"))
    assert "is in use" in refused(restore(realm.mds, backup))
    shutil.rmtree(realm.mds.data)
    succeeded(restore(realm.mds, backup))
    start_held(realm)
    await_nodes(realm)
    assert "had been deleted" in realm.refuses("backup", "resume")
    start_held(realm)
    realm.cli("backup", "resume", "--force")
    realm.up()
    with pytest.raises(OSError, match="Input/output"):
        (realm.mnt / "deep/er/4").read_bytes()
    realm.unmount()
    realm.cli("backup", "release", "demo/data")
    realm.cli("volume", "delete", "demo/data", "--force")
    assert "were released" in realm.refuses("backup", "verify", backup)


def check_relatives_went_back(realm, old):
    """Since the backup, demo/data@before and demo/elder were deleted and demo/younger was made."""
    spot = realm.directory.with_name("spot")
    spot.mkdir()
    assert [row["name"] for row in realm.json("snapshot", "list", "demo/data")] == [
        "demo/data@before"]
    check(realm.mnt / ".snapshots/before", old)
    assert "volume show" in realm.refuses("mount", "demo/younger", spot)
    wait_until(lambda: realm.json("volume", "show", "demo/elder")["state"] == "running")
    elder = realm.mount(volume="demo/elder")
    check(elder.path, old)
    assert elder.unmount() == 0
    for name in ("demo/elder", "demo/younger"):
        realm.cli("volume", "delete", name, "--force")
    realm.cli("snapshot", "delete", "demo/data@before")
    (family,) = realm.json("fsck", "demo/data")["volumes"]
    assert (family["state"], family["snapshots"]) == ("clean", 0)
    assert family["inodes"] == realm.json("volume", "show", "demo/data")["inodes"]


def check_family_came_back(realm, workspace, members, newest_id):
    check_members(realm, members)
    assert {row["name"]: row["state"] for row in realm.json("volume", "list", "--all")
            if row["state"] != "stopped"} == {
        "demo/other": "running", "demo/other-fork": "running", "demo/other-gone": "deleted"}
    realm.cli("volume", "clone", "demo/other-gone@left", "demo/heir")
    assert realm.json("volume", "show", "demo/heir")["id"] > newest_id
    host = realm.directory / "host.config"
    host.write_text(realm.config.read_text())
    edit_config(host, credential=workspace / "heir.pem")
    realm.cli("volume", "credential", "demo/heir", "--out", workspace / "heir.pem")
    check(realm.mount(volume="demo/heir", config=host).path, members["demo/other-gone@left"])
    assert realm.json("fsck", "demo/heir", "--deep")["state"] == "clean"


@pytest.mark.soak
def test_one_family_is_put_back_and_the_others_go_on(make_realm, workspace):
    realm = make_realm(*SMALL, mds=QUICK_COMPACTION)
    realm.cli("volume", "create", "demo/other", "--storageset", "default")
    # Made anew as the API does it, so that its first mount stores its key.
    realm.unmount()
    old_key = realm.json("volume", "show", "demo/data")["key_reference"]
    realm.cli("volume", "delete", "demo/data")
    Rest.of(realm).post("/v1/tenants/demo/volumes", name="data", storageset="default",
                        key_reference=old_key, root_uid=os.getuid(), root_gid=os.getgid())
    realm.up()
    old = fill(realm.mnt, "old")
    realm.cli("snapshot", "create", "demo/data@before")
    realm.cli("volume", "clone", "demo/data@before", "demo/elder")
    ids = {}
    for name in ("dropped", "wanted", "newer"):
        ids[name] = realm.json("backup", "create", "--out", workspace / name)["id"]
    realm.cli("backup", "delete", ids["dropped"])
    fill(realm.mnt, "new")
    realm.cli("snapshot", "create", "demo/data@after")
    realm.cli("volume", "clone", "demo/data@after", "demo/younger")
    realm.cli("snapshot", "delete", "demo/data@before")
    realm.cli("volume", "delete", "demo/elder", "--force")
    realm.cli("volume", "rewrap", "demo/data", "--key", realm.cli("key", "create").strip())
    other = realm.mount(volume="demo/other")
    write_moved(realm, "demo/other", other.path / "moved", random.randbytes(MIB))
    members = grow_family(realm, "demo/other", other.path)
    kept = fill(other.path, "other")
    family = realm.json("volume", "show", "demo/data")["family"]
    assert "stop it" in refused(restore(realm.mds, workspace / "wanted", "--volume", "demo/data"))
    realm.unmount()
    realm.mds.stop()
    shutil.rmtree(realm.mds.data / f"families/family-{family:016x}/family")
    realm.run("local", "up", realm.directory)
    assert realm.run("fsck").returncode == 3
    assert "--force" in realm.refuses("backup", "create", "--out", workspace / "partial")
    assert not list(workspace.glob("partial*"))
    assert realm.json("backup", "create", "--out", workspace / "partial", "--force")["volumes"] == 3
    assert len(list(workspace.glob("partial/family-*"))) == 1

    realm.mds.stop()
    assert "no volume" in refused(restore(realm.mds, workspace / "wanted", "--volume", "a/b"))
    succeeded(restore(realm.mds, workspace / "wanted", "--volume", "demo/data"))
    start_held(realm)
    check(other.path, kept)
    assert ids["newer"] in realm.refuses("backup", "resume")
    realm.cli("backup", "resume", "--force")
    realm.up()
    check(realm.mnt, old)
    check_relatives_went_back(realm, old)
    realm.cli("volume", "rewrap", "demo/data", "--key", old_key)
    assert realm.json("volume", "show", "demo/data")["key_reference"] == old_key
    assert [row["name"] for row in realm.json("backup", "show", ids["newer"])["volumes"]] == [
        "demo/other"]
    # No pin is left behind, not even that of the backup which was deleted meanwhile.
    realm.cli("backup", "delete", ids["wanted"])
    erase_everything(realm)
    wait_until(lambda: stored_bytes(realm) < 2 * sum(SIZES) + 4 * MIB)

    # The pins keep what only snapshots and clones had.
    assert other.unmount() == 0
    for name in ("demo/other@one", "demo/other@two", "demo/other-gone@left"):
        realm.cli("snapshot", "delete", name)
    realm.cli("volume", "delete", "demo/other-fork", "--force")
    wait_until(lambda: realm.json("backup", "show", workspace / "partial")["volumes"][0][
        "retained_bytes"] >= 900 * KIB)
    (verified,) = realm.json("backup", "verify", workspace / "partial", "--deep")["volumes"]
    assert (verified["state"], verified["snapshots"]) == ("clean", 3)
    realm.cli("snapshot", "create", "demo/other@newest")
    realm.cli("volume", "clone", "demo/other@newest", "demo/newest")
    newest_id = realm.json("volume", "show", "demo/newest")["id"]
    lose_mds(realm)
    succeeded(restore(realm.mds, workspace / "partial"))
    realm.run("local", "up", realm.directory)
    await_nodes(realm)
    assert "demo/data is stopped" in realm.refuses("backup", "resume")
    realm.cli("backup", "resume", "--force")
    check_family_came_back(realm, workspace, members, newest_id)


def test_data_is_found_after_repair_has_moved_it(make_realm, workspace):
    realm = make_realm("--servers", "5", "--ec", "2+1")
    realm.cli("node", "drain", "server-4", "--wait")
    realm.cli("node", "remove", "server-4")
    old = fill(realm.mnt, "old", [300 * KIB] * 30)
    realm.cli("backup", "create", "--out", workspace / "backup")
    erase_everything(realm)
    realm.cli("node", "add", "server-4", "--out", workspace / "credential")
    await_nodes(realm)
    realm.cli("storageset", "add", "default", "server-4")
    for name in ("server-0", "server-1"):
        realm.cli("node", "drain", name, "--wait")
    # The third comes back with a target that the backup has never heard of.
    realm.servers[2].kill()
    shutil.rmtree(realm.servers[2].data)
    realm.up()
    realm.unmount()
    realm.cli("status", "--wait")
    wait_until(lambda: not any(target["used_bytes"] for name in ("server-0", "server-1")
                               for target in realm.json("target", "list", name)))
    lose_mds(realm)
    succeeded(restore(realm.mds, workspace / "backup"))
    start_held(realm)
    await_nodes(realm)
    assert realm.run("fsck").returncode == 3
    realm.cli("storageset", "add", "default", "server-4")
    assert " 0 slot(s)" not in realm.cli("backup", "resume")
    realm.up()
    check(realm.mnt, old)
    realm.cli("status", "--wait")
    assert realm.json("fsck", "--deep")["state"] == "clean"


@pytest.mark.soak
def test_several_mds_keep_pins_through_a_failover_and_grow_again(make_realm, workspace):
    realm = make_realm("--mds", "3", "--servers", "2", "--ec", "1+1")
    old = fill(realm.mnt, "old", SIZES[:-1])
    backup = workspace / "backup"
    realm.primary().kill()
    realm.cli("backup", "create", "--out", backup)
    realm.up()
    realm.primary().kill()
    erase_everything(realm)
    assert realm.json("backup", "verify", backup)["state"] == "clean"

    realm.down()
    for daemon in (*realm.all_mds, realm.etcd):
        shutil.rmtree(daemon.data)
    succeeded(restore(realm.mds, backup))
    start_held(realm)
    await_nodes(realm)
    realm.cli("backup", "resume")
    realm.up()
    wait_until(realm.in_sync)
    realm.primary().kill()
    check(realm.mnt, old)

    # And one volume alone, as docs/reference/backup.md says.
    realm.up()
    store = f"family-{realm.json('volume', 'show', 'demo/data')['family']:016x}"
    erase_everything(realm)
    for mds in realm.all_mds:
        mds.stop()
    for mds in realm.all_mds:
        shutil.rmtree(mds.data / "families" / store)
    etcdctl = ["etcdctl", "--endpoints", read_config(realm.mds.config)["etcd"]]
    keys = succeeded(run(*etcdctl, "get", "--prefix", "--keys-only", "/bulkhead/")).split()
    succeeded(run(*etcdctl, "del", *[key for key in keys if key.endswith(store.replace("-", "/"))]))
    succeeded(restore(realm.mds, backup, "--volume", "demo/data"))
    start_held(realm)
    realm.cli("backup", "resume")
    realm.up()
    check(realm.mnt, old)


def test_a_backup_is_whole_or_absent_and_damage_is_noticed(realm, workspace):
    for index in range(1000):
        (realm.mnt / f"{index:0200}").touch()
    fill(realm.mnt, "old", [100])
    assert "exists" in realm.refuses("backup", "create", "--out", workspace)
    assert "cannot write" in realm.refuses("backup", "create", "--out", workspace / "no/where")
    assert "backup list" in realm.refuses("backup", "delete", "0123456789abcdef")
    assert "backup list" in realm.refuses("backup", "show", "nonsense")
    command = [BIN / "bulkhead", "--config", realm.config, "backup", "create", "--out"]
    assert "make room" in refused(run("sh", "-c", 'trap "" XFSZ; ulimit -f 200; exec "$@"', "sh",
                                      *command, workspace / "large"))
    assert not list(workspace.glob("large*")) and realm.json("backup", "list") == []
    # Without the trap it is killed in mid-image, and cannot tidy up.
    killed = run("sh", "-c", 'ulimit -c 0; ulimit -f 200; exec "$@"', "sh", *command,
                 workspace / "killed")
    assert killed.returncode < 0 and not (workspace / "killed").exists()
    (left,) = realm.json("backup", "list")
    assert left["state"] == "incomplete"
    realm.cli("backup", "delete", left["id"])

    backup = workspace / "backup"
    realm.cli("backup", "create", "--out", backup)
    assert realm.json("backup", "verify", backup)["volumes"][0]["inodes"] == 1004
    realm.down()
    assert "files are intact" in realm.refuses("backup", "verify", backup)
    edit_config(realm.mds.config, data_directory=workspace / "empty")
    for file in backup.iterdir():
        good = file.read_bytes()
        for bad in (good[:-9], good[:200] + bytes([good[200] ^ 1]) + good[201:]):
            file.write_bytes(bad)
            assert f"{file} is damaged" in realm.refuses("backup", "verify", backup)
            assert f"{file} is damaged" in refused(restore(realm.mds, backup))
        file.write_bytes(good)
    manifest = backup / "manifest.json"
    good = manifest.read_text()
    manifest.write_text(json.dumps({**json.loads(good), "version": 2}))
    assert "newer format" in refused(restore(realm.mds, backup))
    manifest.write_text(good)
    succeeded(restore(realm.mds, backup))
