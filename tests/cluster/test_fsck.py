"""`bulkhead fsck` on live volumes."""

import errno
import json
import os
import random
import re
import shutil
import threading

import pytest

from families import QUICK_COMPACTION, grow_family, write_moved
from harness import KIB, MIB, SMALL, fsync_path, run, succeeded, wait_until, write_synced

UNIT = 4 * KIB
CLEAN, DEGRADED, DAMAGED = 0, 2, 3


def fsck(realm, *arguments):
    result = realm.run("fsck", "--json", *arguments)
    lines = [line for line in result.stderr.splitlines() if " warning: " not in line]
    assert len(lines) == (result.returncode != CLEAN), result.stderr
    return result.returncode, json.loads(result.stdout)["volumes"][0]


def unreadable_ranges(path):
    """Found the hard way, one unit at a time."""
    ranges = []
    size = path.stat().st_size
    fd = os.open(path, os.O_RDONLY | os.O_DIRECT)
    for offset in range(0, size, UNIT):
        try:
            os.pread(fd, UNIT, offset)
        except OSError as error:
            assert error.errno == errno.EIO
            if not ranges or ranges[-1]["offset"] + ranges[-1]["length"] != offset:
                ranges.append({"offset": offset, "length": 0})
            ranges[-1]["length"] += min(UNIT, size - offset)
    os.close(fd)
    return ranges


@pytest.mark.parametrize("options, checks", [
    (SMALL, 6), pytest.param((), 12, marks=pytest.mark.soak)], ids=["2+1", "4+2"])
def test_a_busy_volume_is_clean(make_realm, options, checks):
    realm = make_realm(*options)
    stop = threading.Event()

    def churn():
        chance = random.Random(1)
        while not stop.is_set():
            directory = realm.mnt / f"{chance.randrange(4)}"
            directory.mkdir(exist_ok=True)
            write_synced(directory / "new", chance.randbytes(chance.randrange(1, 300 * KIB)))
            with open(directory / "new", "r+b") as file:
                file.truncate(chance.randrange(400 * KIB))
                os.link(file.name, directory / f"{chance.random()}")
                os.rename(file.name, realm.mnt / "last")
                if chance.random() < 0.5:
                    shutil.rmtree(directory)
                fsync_path(realm.mnt)

    worker = threading.Thread(target=churn)
    worker.start()
    try:
        wait_until((realm.mnt / "last").exists)
        for index in range(checks):
            status, volume = fsck(realm, *["--deep"] * (index % 2))
            assert (status, volume["flaws"], volume["state"]) == (CLEAN, [], "clean")
        assert worker.is_alive()
    finally:
        stop.set()
        worker.join()
    assert "volume list" in realm.refuses("fsck", "demo/none")
    assert "TENANT/VOLUME" in realm.refuses("fsck", "--key-file", "key")


def test_a_node_that_is_down_is_no_damage_and_lost_files_are_named(make_realm, workspace):
    realm = make_realm(*SMALL, mds=QUICK_COMPACTION)
    names = ["plain", "a dir/sp ace\n\x1b[31m%s", "a dir/λ"]
    (realm.mnt / "a dir").mkdir()
    write_moved(realm, "demo/data", realm.mnt / names[0], random.randbytes(MIB + 100))
    for name in names[1:]:
        write_synced(realm.mnt / name, random.randbytes(MIB + 100))
    (realm.mnt / "empty").touch()
    members = grow_family(realm, "demo/data", realm.mnt)
    members["demo/data"] = members["demo/data@two"]
    realm.remount()
    (family,) = realm.json("fsck", "--deep")["volumes"]
    assert (family["name"], family["state"], family["snapshots"]) == ("demo/data", "clean", 3)
    assert family["family_volumes"] == ["demo/data", "demo/data-fork", "demo/data-gone"]
    for name in ("demo/data-fork", "demo/data-gone"):
        assert fsck(realm, name) == (CLEAN, {**family, "name": name})

    realm.servers[0].kill()
    status, volume = fsck(realm)
    assert (status, volume["state"]) == (DEGRADED, "degraded") and volume["degraded_chunks"]
    realm.servers[1].kill()
    status, volume = fsck(realm, "demo/data", "--deep")
    assert (status, volume["state"], volume["damaged_files"]) == (DEGRADED, "unavailable", [])

    for server in realm.servers[:2]:
        shutil.rmtree(server.data)
    realm.up()
    status, volume = fsck(realm)
    assert (status, volume["state"], volume["flaws"]) == (DAMAGED, "damaged", [])
    assert sorted((file["volume"], file["path"]) for file in volume["damaged_files"]) == sorted(
        (member, f"/{name}") for member, files in members.items()
        for name in {*files, *names} - {"empty"})
    names.append("late")
    listed = {file["path"]: file["ranges"] for file in volume["damaged_files"]
              if file["volume"] == "demo/data"}
    assert listed == {f"/{name}": unreadable_ranges(realm.mnt / name) for name in names}
    text = realm.run("fsck").stdout
    assert re.search("^demo/data-gone@left: .*/a dir/λ$", text, re.M) and "\x1b" not in text
    assert len(text.splitlines()) == 2 + len(volume["damaged_files"])

    (key,) = [path for path in (realm.directory / "keys").rglob("*") if path.is_file()]
    key.rename(workspace / "key")
    files = fsck(realm)[1]["damaged_files"]
    assert files == [{**file, "path": None} for file in volume["damaged_files"]]
    assert {file["inode"] for file in files if file["volume"] == "demo/data"} == {
        (realm.mnt / name).stat().st_ino for name in names}
    assert fsck(realm, "demo/data", "--key-file", workspace / "key")[1] == volume

    for name in names:
        (realm.mnt / name).unlink()
    fsync_path(realm.mnt)
    for name in ("demo/data-fork", "demo/data-gone"):
        realm.cli("volume", "delete", name, "--force", "--snapshots")
    realm.cli("snapshot", "delete", "demo/data@two")
    wait_until(lambda: {file["volume"] for file in fsck(realm)[1]["damaged_files"]} == {
        "demo/data@one"})
    realm.cli("snapshot", "delete", "demo/data@one")
    wait_until(lambda: fsck(realm)[0] == CLEAN)


def test_deep_finds_the_very_units_that_have_rotted(make_realm):
    realm = make_realm("--cipher", "none", "--servers", "3", "--ec", "1+2")
    data = random.randbytes(50 * UNIT)
    write_synced(realm.mnt / "file", data)
    realm.unmount()

    def rot(server, unit):
        """A write that was sent again has left the same bytes in a chunk that nothing names."""
        (pack,) = server.data.rglob("*.pack")
        with open(pack, "r+b") as file:
            for found in re.finditer(re.escape(data[unit * UNIT:][:64]), file.read()):
                os.pwrite(file.fileno(), bytes([data[unit * UNIT] ^ 1]), found.start())
            os.fsync(file.fileno())

    for server in realm.servers:
        rot(server, 7)
    rot(realm.servers[0], 20)
    assert fsck(realm)[0] == CLEAN
    status, volume = fsck(realm, "--deep")
    assert status == DAMAGED, volume
    assert [(file["path"], file["ranges"]) for file in volume["damaged_files"]] == [
        ("/file", [{"offset": 7 * UNIT, "length": UNIT}])]
    realm.cli("node", "scrub")
    wait_until(lambda: fsck(realm)[0] == DAMAGED)

    # The rest of the chunk stays in use, and needs nothing that is lost.
    realm.up()
    succeeded(run("fallocate", "--punch-hole", f"--offset={7 * UNIT}", f"--length={UNIT}",
                  realm.mnt / "file"))
    fsync_path(realm.mnt)
    assert fsck(realm, "--deep")[0] == DEGRADED
