"""Snapshots as a mount shows them: under .snapshots, mounted by name, and after a rollback."""

import errno
import fcntl
import mmap
import os
import random
import shutil
import stat
import struct
import threading

import libbulkhead as lib
from harness import KIB, MIB, SMALL, refused, run, succeeded, wait_until, write_synced
from libbulkhead import errno_of

BIG = random.Random(1).randbytes(3 * MIB)
NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}


def fill(root):
    (root / "dir/deep").mkdir(parents=True)
    (root / "big").write_bytes(BIG)
    for index in range(600):  # more than a page of a listing
        (root / f"dir/{index}").write_text(str(index))
    with open(root / "sparse", "wb", buffering=0) as file:
        for index in range(100):  # more extents than come with an inode
            os.pwrite(file.fileno(), b"%d" % index, index * 8 * KIB)
    (root / "secret").write_text("mine")
    (root / "secret").chmod(0o600)
    (root / "dir/deep/link").symlink_to("../../big")
    os.link(root / "big", root / "dir/twin")
    os.setxattr(root / "big", "user.colour", b"red")
    shutil.copy("/bin/echo", root)


def check_tree(past, model):
    succeeded(run("diff", "-r", "--no-dereference", model, past))
    listing = ("find", ".", "-mindepth", "1", "-printf", "%p %y %m %n %U %l\n")
    assert sorted(succeeded(run(*listing, cwd=past)).splitlines()) == \
        sorted(succeeded(run(*listing, cwd=model)).splitlines())
    assert os.getxattr(past / "big", "user.colour") == b"red"
    assert (past / "dir/deep/link").samefile(past / "dir/twin")
    assert succeeded(run(past / "echo", "hello")) == "hello\n"
    assert "denied" in refused(run("cat", past / "secret", **NOBODY))
    with open(past / "big", "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as view:
        fcntl.flock(file, fcntl.LOCK_SH)
        assert view[:] == BIG


def check_frozen(mnt, past):
    door = mnt / ".snapshots"
    for change, *arguments in (
            (os.open, past / "big", os.O_WRONLY), (os.open, past / "new", os.O_CREAT),
            (os.truncate, past / "big", 0), (os.chmod, past / "big", 0), (os.utime, past),
            (os.unlink, past / "big"), (os.mkdir, past / "new"), (os.rmdir, past / "dir/deep"),
            (os.setxattr, past / "big", "user.a", b""), (os.symlink, "big", past / "new"),
            (os.link, past / "big", mnt / "new"), (os.rename, past / "big", mnt / "new"),
            (os.rename, mnt / "big", past / "new"), (os.mkdir, door / "new"), (os.rmdir, past),
            (os.rmdir, door), (os.chmod, door, 0), (os.rename, mnt / "dir", door),
            (os.rename, door, mnt / "new")):
        assert errno_of(change, *arguments) == errno.EROFS, (change, arguments)
    assert errno_of(os.mkdir, door) == errno.EEXIST
    (mnt / "dir/.snapshots").mkdir()


def browses_in_the_library(realm):
    volume = lib.connect(realm.config)
    assert b".snapshots" not in [entry.name for entry in lib.listing(volume, "/")]
    assert [entry.name for entry in lib.listing(volume, ".snapshots")] == [b"first"]
    assert len(lib.listing(volume, ".snapshots/first/dir", 100)) == 602
    assert lib.pread(lib.open_file(volume, ".snapshots/first/dir/deep/link"), MIB) == BIG[:MIB]
    assert lib.stat(volume, ".snapshots/first/big").ino == \
        (realm.mnt / ".snapshots/first/big").stat().st_ino
    assert errno_of(lib.open_file, volume, ".snapshots/first/big", os.O_RDWR) == errno.EROFS
    lib.call("disconnect", volume)

    volume = lib.connect(realm.config, name="demo/data@first")
    assert lib.pread(lib.open_file(volume, "big"), MIB) == BIG[:MIB]
    assert errno_of(lib.call, "unlink", volume, "big") == errno.EROFS
    lib.call("disconnect", volume)
    assert errno_of(lib.connect, realm.config, 0, "demo/data@") == errno.EINVAL


def test_browsing(make_realm, workspace):
    realm = make_realm(*SMALL)
    mnt, door, model = realm.mnt, realm.mnt / ".snapshots", workspace / "model"
    past = door / "first"
    assert not os.listdir(door) and not past.exists()
    fill(model)
    fill(mnt)
    realm.cli("snapshot", "create", "demo/data@first")
    assert os.listdir(door) == ["first"] and ".snapshots" not in os.listdir(mnt)
    assert not (mnt / "big").samefile(past / "big") and (past / "..").samefile(door)

    shutil.rmtree(mnt / "dir")
    (mnt / "dir").mkdir()
    os.setxattr(mnt / "big", "user.colour", b"blue")
    (mnt / "secret").chmod(0o644)
    write_synced(mnt / "big", b"new")
    check_tree(past, model)
    check_frozen(mnt, past)
    succeeded(run("cp", "-a", past / "big", mnt / "restored"))
    assert (mnt / "restored").read_bytes() == BIG
    assert "first" not in succeeded(run("find", mnt))
    lib.run_scene(browses_in_the_library, realm)

    mount = realm.mount(volume="demo/data@first")
    assert os.statvfs(mount.path).f_flag & os.ST_RDONLY
    assert not (mount.path / ".snapshots").exists()
    with open(past / "sparse", "rb", buffering=0) as file:
        fcntl.lockf(file, fcntl.LOCK_SH)
        realm.mds.kill()
        realm.up()
        check_tree(mount.path, model)
        assert (mnt / "big").read_bytes() == b"new"
        assert file.read() == (model / "sparse").read_bytes()
    assert "evicted" not in realm.client.log.read_text()

    # Its name passes to another snapshot, under a mount that sleeps and files that are open.
    inside = os.open(past / "dir", os.O_RDONLY)
    with open(past / "big", "rb", buffering=0) as file:
        mount.freeze()
        client, = [c["id"] for c in realm.json("client", "list", "demo/data")
                   if c["pid"] == mount.pid]
        realm.cli("client", "evict", "demo/data", str(client))
        realm.cli("snapshot", "delete", "demo/data@first")
        assert not past.exists() and not os.listdir(door)
        realm.cli("snapshot", "create", "demo/data@first")
        mount.thaw()
        assert (past / "big").read_bytes() == b"new"
        assert errno_of(file.read) in (errno.EIO, errno.ESTALE) or \
            os.pread(file.fileno(), len(BIG), 0) == BIG
    wait_until(lambda: errno_of(lambda: os.stat("1", dir_fd=inside)) == errno.ESTALE)
    os.close(inside)
    wait_until(lambda: errno_of((mount.path / "big").read_bytes) == errno.EIO)
    assert "no snapshot" in realm.refuses("mount", "demo/data@second", model)
    succeeded(run("find", mnt, "-mindepth", "1", "-delete"))
    assert not os.listdir(mnt) and (past / "big").read_bytes() == b"new"


def allow_nobody(path):
    entries = (1, 6, -1), (2, 4, 65534), (4, 0, -1), (16, 4, -1), (32, 0, -1)
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    os.setxattr(path, "system.posix_acl_access", acl)


def test_a_steady_writer_a_rollback_and_a_clone(make_realm):
    realm = make_realm(*SMALL)
    mnt = realm.mnt
    (mnt / "mapped").write_bytes(b"a" * 64 * KIB)
    (mnt / "gone").write_text("back")
    (mnt / "secret").write_text("mine")
    (mnt / "secret").chmod(0o640)
    written, stop = [0], threading.Event()

    def write_steadily():
        with open(mnt / "log", "wb", buffering=0) as file:
            while not stop.wait(0.0005):
                written[0] += file.write(b"x" * 100)

    writer = threading.Thread(target=write_steadily)
    writer.start()
    try:
        before = wait_until(lambda: written[0])
        realm.cli("snapshot", "create", "demo/data@good")
    finally:
        stop.set()
        writer.join()
    assert (mnt / ".snapshots/good/log").stat().st_size >= before

    (mnt / "mapped").write_bytes(b"b" * 128 * KIB)
    (mnt / "gone").unlink()
    (mnt / "late").write_text("late")
    allow_nobody(mnt / "secret")
    (mnt / "secret").rename(mnt / "shared")
    realm.unmount()
    seen = realm.mount("--read-only").path
    assert succeeded(run("cat", seen / "shared", **NOBODY)) == "mine"
    assert not (seen / "gone").exists()
    with open(seen / "mapped", "rb") as file, open(seen / "late", "rb", buffering=0) as late, \
            open(seen / "shared"), mmap.mmap(file.fileno(), 64 * KIB, prot=mmap.PROT_READ) as view:
        assert view[:] == b"b" * 64 * KIB
        realm.cli("volume", "rollback", "demo/data@good")
        assert view[:] == b"a" * 64 * KIB and os.fstat(file.fileno()).st_size == 64 * KIB
        assert sorted(os.listdir(seen)) == ["gone", "log", "mapped", "secret"]
        assert (seen / "gone").read_text() == "back" and not (seen / "late").exists()
        assert errno_of(late.read) == errno.ESTALE
        assert stat.S_IMODE((seen / "secret").stat().st_mode) == 0o640
        assert "denied" in refused(run("cat", seen / "secret", **NOBODY))

    realm.cli("volume", "clone", "demo/data@good", "demo/fork")
    fork = realm.mount(volume="demo/fork").path
    write_synced(fork / "gone", b"forked")
    assert not os.listdir(fork / ".snapshots")
    realm.mds.kill()
    realm.up()
    assert (fork / "mapped").read_bytes() == b"a" * 64 * KIB
    assert [(root / "gone").read_text() for root in (seen, fork)] == ["back", "forked"]
