"""A family with a member of every kind, for the tests of what must keep all of them."""

import random

from harness import KIB, wait_until, write_synced

QUICK_COMPACTION = {"lease_ms": 2000}  # for the MDS, which waits that long for writers to be done


def write_moved(realm, volume, path, data):
    """Writes a file during an outage, and waits until compaction has widened its chunks."""
    realm.servers[0].kill()
    write_synced(path, data)
    realm.up()
    wait_until(lambda: realm.json("volume", "show", volume).get("compacted_bytes"))


def grow_family(realm, volume, root):
    """Gives the volume at `root` relatives. Returns the files of each, by its name.

    `volume`-gone is a deleted clone, whose snapshot is left.
    """
    def add(root, files, name):
        data = random.Random(name).randbytes(300 * KIB)
        write_synced(root / name, data)
        return {**files, name: data}

    first = add(root, {path.name: path.read_bytes() for path in root.iterdir() if path.is_file()},
                "early")
    realm.cli("snapshot", "create", f"{volume}@one")
    second = add(root, {name: data for name, data in first.items() if name != "early"}, "late")
    with open(root / "early"):  # so that the snapshot has an orphan
        (root / "early").unlink()
        realm.cli("snapshot", "create", f"{volume}@two")
    members = {f"{volume}@one": first, f"{volume}@two": second}
    for clone, kept in ((f"{volume}-fork", ""), (f"{volume}-gone", "@left")):
        realm.cli("volume", "clone", f"{volume}@one", clone)
        mount = realm.mount(volume=clone)
        members[clone + kept] = add(mount.path, first, clone.split("-")[-1])
        assert mount.unmount() == 0
    realm.cli("snapshot", "create", f"{volume}-gone@left")
    realm.cli("volume", "delete", f"{volume}-gone", "--force")
    return members


def check_members(realm, members):
    for name, files in members.items():
        mount = realm.mount(volume=name)
        found = {path.name: path.read_bytes() for path in mount.path.iterdir() if path.is_file()}
        assert sorted(found) == sorted(files), name
        assert [file for file in files if found[file] != files[file]] == [], name
        assert mount.unmount() == 0
