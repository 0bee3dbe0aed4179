"""Write-once volumes, as root on a mount. test_family_write_once.c has the MDS's own rules."""

import ctypes
import errno
import hashlib
import json
import mmap
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import libbulkhead as lib
from harness import KIB, MIB, SMALL, refused, run, succeeded, wait_until
from libbulkhead import errno_of
from syscalls import as_user, fallocate, rename

DAY_SEC = 86400
EXCHANGE = 2


def shown(path, name):
    return os.getxattr(path, f"user.bulkhead.{name}").decode()


def retained_until(path):
    return datetime.fromisoformat(shown(path, "retained_until")).timestamp()


def create(realm, name, retention):
    realm.cli("volume", "create", name, "--storageset", "default", "--write-once", "--retention",
              retention)
    return realm.mount(volume=name)


def only_takes_appends(here, there):
    log = here / "logs/today"
    log.parent.mkdir()
    began = time.time()
    for line in "one", "two":
        succeeded(run("sh", "-c", f"echo {line} >> {log}"))
    assert began + DAY_SEC <= retained_until(log) <= time.time() + DAY_SEC + 1
    for root in here, there:
        path, spare = root / "logs/today", root / "spare"
        spare.touch()
        with open(path, "r+b", buffering=0) as file:
            fd = file.fileno()
            for call in [(os.pwrite, fd, b"x", 7), (os.pwrite, fd, b"x", 9),
                         (os.ftruncate, fd, 7), (os.truncate, path, 9),
                         (os.open, path, os.O_WRONLY | os.O_TRUNC),
                         (fallocate, fd, 3, 0, 1), (fallocate, fd, 0, 0, 99),
                         (os.copy_file_range, fd, fd, 2, 0, 4), (os.unlink, path),
                         (os.rename, path, spare), (os.rename, spare, path),
                         (rename, spare, path, EXCHANGE), (os.rename, path.parent, root / "moved"),
                         (os.setxattr, path, "user.bulkhead.sha256", b"0")]:
                assert errno_of(*call) == errno.EPERM, call
            assert errno_of(mmap.mmap, fd, 8) == errno.ENODEV
        with open(spare, "wb", buffering=0) as file:
            spare.unlink()
            assert errno_of(file.write, b"lost") == errno.EPERM
    with open(log, "rb") as file, mmap.mmap(file.fileno(), 8, prot=mmap.PROT_READ) as mapping:
        assert mapping[:] == b"one\ntwo\n"


def takes_what_programs_write(here, outside):
    tree = outside / "tree"
    (tree / "inner").mkdir(parents=True)
    (tree / "inner/plain").write_bytes(os.urandom(MIB + 1))
    (tree / "read-only").write_text("text")
    os.setxattr(tree / "read-only", "user.note", b"kept")
    (tree / "read-only").chmod(0o444)
    os.link(tree / "read-only", tree / "linked")
    (tree / "symbolic").symlink_to("../elsewhere")
    with open(tree / "sparse", "wb") as file:
        os.pwrite(file.fileno(), b"middle", MIB)
        file.truncate(3 * MIB)
    succeeded(run("cp", "-a", tree, here / "by-cp"))
    succeeded(run("cp", "-a", here / "by-cp", here / "shared"))
    succeeded(run("tar", "-S", "--xattrs", "-cf", outside / "tree.tar", "-C", outside, "tree"))
    succeeded(run("tar", "--xattrs", "-xf", outside / "tree.tar", "-C", here))
    for name in "by-cp", "shared", "tree":
        succeeded(run("diff", "-r", "--no-dereference", tree, here / name))
        copy = here / name / "read-only"
        assert copy.stat().st_mode & 0o777 == 0o444 and os.listxattr(copy) == ["user.note"]
        assert copy.stat().st_mtime_ns == (tree / "read-only").stat().st_mtime_ns


def takes_appends_from_two_hosts_until_sealed(realm, here, there):
    def append(root, letter):
        count = 0
        with open(root / "audit", "ab", buffering=0) as file:
            while not (failure := errno_of(file.write, letter * 99 + b"\n")) and count < 50000:
                count += 1
                time.sleep(0.001)
        assert failure == errno.EPERM
        return count

    (here / "audit").touch()
    with ThreadPoolExecutor() as pool:
        counts = pool.map(append, [here, there], [b"a", b"b"])
        wait_until(lambda: (here / "audit").stat().st_size > 10 * KIB)
        realm.cli("file", "seal", there / "audit")
        a, b = counts
    lines = (here / "audit").read_bytes().splitlines()
    assert sorted(lines) == [b"a" * 99] * a + [b"b" * 99] * b
    realm.cli("file", "verify", here / "audit")
    assert [(root / "audit").stat().st_mode & 0o222 for root in (here, there)] == [0, 0]


def seals(realm, here, there):
    data = os.urandom(2 * MIB + 5)
    digest = hashlib.sha256(data).hexdigest()
    (here / "index").write_bytes(data)
    assert "not sealed" in realm.refuses("file", "verify", here / "index")
    assert as_user(1000, lambda: errno_of(os.setxattr, here / "index", "system.bulkhead.seal",
                                          b"1")) == errno.EPERM
    succeeded(run("chmod", "a-w", here / "index"))
    for path in here / "index", there / "index":
        assert (shown(path, "state"), shown(path, "sha256")) == ("sealed", digest)
        assert os.listxattr(path) == []
        for call in [(os.open, path, os.O_WRONLY | os.O_APPEND), (os.chmod, path, 0o644),
                     (os.chown, path, 5, 5), (os.utime, path), (os.unlink, path),
                     (os.setxattr, path, "user.note", b"")]:
            assert errno_of(*call) == errno.EPERM, call
        path.chmod(0o444)

    (here / "blank").touch()
    (here / "blank").chmod(0o444)
    assert shown(here / "blank", "state") == "empty"
    realm.cli("file", "seal", here / "blank", here / "index")
    assert errno_of(os.unlink, here / "blank") == errno.EPERM
    rows = realm.json("file", "verify", there / "index", there / "blank")
    assert [row["content_sha256"] for row in rows] == [digest, hashlib.sha256().hexdigest()]
    assert "appendable" in realm.cli("file", "show", here / "logs/today")
    assert "not a regular file" in realm.refuses("file", "show", here)
    (realm.mnt / "plain").write_text("x")
    assert "not in a write-once volume" in realm.refuses("file", "seal", realm.mnt / "plain")


def seals_in_the_library(realm):
    volume = lib.connect(realm.config, name="demo/records")
    file = lib.open_file(volume, "by-library", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    lib.pwrite(file, b"record")
    lib.call("seal", file, digest := ctypes.create_string_buffer(65))
    assert digest.value.decode() == hashlib.sha256(b"record").hexdigest()
    assert errno_of(lib.pwrite, file, b"more") == errno.EPERM
    lib.call("disconnect", volume)


def reports_a_mismatch(realm, outside):
    """No call can change a sealed file, so this one only looks like one."""
    path = outside / "altered"
    path.write_text("other")
    os.setxattr(path, "user.bulkhead.state", b"sealed")
    os.setxattr(path, "user.bulkhead.sha256", hashlib.sha256(b"first").hexdigest().encode())
    result = realm.run("file", "verify", "--json", path)
    assert "not what was sealed" in refused(result)
    assert json.loads(result.stdout)[0]["result"] == "mismatch"


def leaves_its_rules_behind_in_a_clone(realm, here):
    realm.cli("snapshot", "create", "demo/records@then")
    realm.cli("file", "verify", here / ".snapshots/then/index")
    realm.cli("volume", "clone", "demo/records@then", "demo/fork")
    clone = realm.mount(volume="demo/fork")
    (clone.path / "index").write_text("changed")
    assert errno_of(shown, clone.path / "index", "sha256") == errno.ENODATA
    assert os.listxattr(clone.path / "index") == []
    (clone.path / "index").unlink()
    assert clone.unmount() == 0
    realm.cli("volume", "delete", "demo/fork", "--force")


def test_write_once(make_realm, workspace):
    realm = make_realm(*SMALL)
    brief = create(realm, "demo/brief", "1s")
    (brief.path / "file").write_text("x")
    (brief.path / "file").chmod(0o444)

    mounts = create(realm, "demo/records", "1d"), realm.mount(volume="demo/records")
    here, there = (mount.path for mount in mounts)
    only_takes_appends(here, there)
    takes_what_programs_write(here, workspace)
    takes_appends_from_two_hosts_until_sealed(realm, here, there)
    seals(realm, here, there)
    lib.run_scene(seals_in_the_library, realm)
    reports_a_mismatch(realm, workspace)
    leaves_its_rules_behind_in_a_clone(realm, here)
    realm.cli("file", "verify", here / "index")
    assert [mount.unmount() for mount in mounts] == [0, 0]
    assert "retained until 2" in realm.refuses("volume", "delete", "demo/records", "--force",
                                               "--snapshots")
    assert "retained until 2" in realm.refuses("volume", "erase", "demo/records", "--confirm",
                                               "demo/records")
    assert re.search(r"retained until: +2", realm.cli("volume", "show", "demo/records"))
    assert "cannot go back" in realm.refuses("volume", "rollback", "demo/records@then", "--force")
    assert "retention" in realm.refuses("volume", "set", "demo/records", "--retention", "1s")
    assert "evict" not in realm.mds.log.read_text()

    wait_until(lambda: time.time() > retained_until(brief.path / "file") + 0.1)
    assert errno_of((brief.path / "file").write_text, "y") == errno.EPERM
    (brief.path / "file").unlink()
    assert brief.unmount() == 0
    realm.cli("volume", "delete", "demo/brief")
