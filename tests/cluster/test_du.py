"""`bulkhead du`, against a walk of the mount."""

import os
import stat

from harness import KIB, MIB, SMALL, edit_config
from rest import Rest

SUMS = ("files", "directories", "logical_bytes", "stored_bytes")
ODD_NAMES = ["two words", "-dash", "%s%n", "é☃", "line\n\x1b[2J\x9b2J", "x" * 255]


def walk(top):
    found = [top, *top.rglob("*")] if top.is_dir() else [top]
    inodes = {status.st_ino: status for status in map(os.lstat, found)}.values()
    regular = [status for status in inodes if stat.S_ISREG(status.st_mode)]
    directories = sum(stat.S_ISDIR(status.st_mode) for status in inodes)
    return {"files": len(inodes) - directories, "directories": directories,
            "logical_bytes": sum(status.st_size for status in regular),
            "stored_bytes": sum(-(-status.st_blocks // 8) * 4 * KIB for status in regular)}


def sums(tree):
    return {key: tree[key] for key in SUMS}


def populate(root):
    for index, name in enumerate(ODD_NAMES):
        (root / "odd" / name).mkdir(parents=True)
        (root / "odd" / name / "file").write_bytes(b"d" * 3000 * index)
    (root / "runs/deep").mkdir(parents=True)
    (root / "runs/weights").write_bytes(os.urandom(MIB + 1))
    os.link(root / "runs/weights", root / "runs/latest")
    os.symlink("weights", root / "runs/symlink")
    with open(root / "runs/deep/sparse", "wb") as file:
        file.seek(64 * MIB)
        file.write(b"end")


def test_du_agrees_with_a_walk_of_the_mount(make_realm):
    realm = make_realm(*SMALL)
    mnt = realm.mnt
    populate(mnt)
    # Nothing was synced, and no stat has made the client commit.
    before = sums(realm.json("du", "demo/data"))
    assert before == walk(mnt)
    realm.cli("snapshot", "create", "demo/data@old")
    (mnt / "runs/deep/sparse").unlink()

    whole = realm.json("du", "demo/data", "--depth", "2")
    assert sums(whole) == walk(mnt) != before
    assert [snapshot["name"] for snapshot in whole["snapshots"]] == ["demo/data@old"]
    paths = ["/odd", "/runs", "/runs/deep", *(f"/odd/{name}" for name in ODD_NAMES)]
    assert ({tree["path"]: sums(tree) for tree in whole["below"]}
            == {path: walk(mnt / path[1:]) for path in paths})
    old = mnt / ".snapshots/old"
    below = realm.mount("--subdirectory", "runs").path
    for arguments, top in [(["demo/data@old"], old), (["demo/data@old", "runs"], old / "runs"),
                           (["demo/data", "/runs/latest"], mnt / "runs/latest"),
                           ([mnt / "odd"], mnt / "odd"), ([old / "runs"], old / "runs"),
                           ([below], mnt / "runs")]:
        assert sums(realm.json("du", *arguments)) == walk(top), arguments

    (mnt / "odd" / os.fsdecode(b"\xff")).mkdir()
    lines = realm.cli("du", mnt / "odd", "--depth", "1").splitlines()
    assert len(lines) == 3 + len(ODD_NAMES) and all(line.isprintable() for line in lines)

    for arguments, cause in [(["demo/none"], "no volume"), (["demo/data@none"], "no snapshot"),
                             (["demo/data", "runs/weights/x"], "no such file"),
                             (["demo/data", "x" * 256], "at most 255"),
                             (["demo/data", ".snapshots/old"], "VOLUME@SNAPSHOT"),
                             ([mnt / ".snapshots"], "name a snapshot"),
                             ([realm.directory], "not on a Bulkhead mount"),
                             ([mnt / "none"], "cannot find"), ([mnt, "--depth", "-1"], "--depth")]:
        assert cause in realm.refuses("du", *arguments)

    host = realm.directory / "host.config"
    realm.cli("volume", "credential", "demo/data", "--out", host.with_suffix(".pem"))
    host.write_text(realm.config.read_text())
    edit_config(host, credential=host.with_suffix(".pem"))
    assert sums(realm.json("du", mnt / "runs", "--config", host)) == walk(mnt / "runs")
    assert "no depth" in realm.refuses("du", mnt, "--depth", "1", "--config", host)
    admin = Rest.of(realm)
    auditor = admin.with_token(admin.post("/v1/tokens", role="auditor")["secret"])
    trees = auditor.get("/v1/tenants/demo/volumes/data/du", depth=1)["trees"]
    assert len(trees) == 3 and sums(trees[0]) == walk(mnt)
