"""POSIX on one host. Where it can, a test does the same on the local file system and compares."""

import errno
import mmap
import os
import random
import shutil
import socket
import stat
import struct

import pytest

import syscalls
from harness import KIB, MIB, fsync_path, run, succeeded, wait_until
from syscalls import as_user, fallocate, outcome

ALICE, BOB, TEAM = 1001, 1002, 2000


@pytest.fixture
def realm(small_realm):
    return small_realm


@pytest.fixture
def same_as_local(realm, workspace):
    """Runs a scenario in both places, and compares what it yields and, cold, what it leaves."""
    def describe(root):
        found = {}
        for path in root.rglob("*"):
            status = path.lstat()
            found[path.relative_to(root)] = (
                status.st_mode, status.st_uid, status.st_gid, status.st_nlink, status.st_rdev,
                {name: os.getxattr(path, name, follow_symlinks=False)
                 for name in os.listxattr(path, follow_symlinks=False)},
                os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes())
        return found

    def compare(scenario):
        roots = [workspace / "local", realm.mnt / "scenario"]
        for root in roots:
            root.mkdir()
            root.chmod(0o777)
        expected, actual = (list(scenario(root)) for root in roots)
        assert expected and actual == expected
        assert describe(roots[1]) == describe(roots[0])
        realm.remount()
        assert describe(roots[1]) == describe(roots[0])

    return compare


def test_permissions_setgid_and_sticky(same_as_local):
    def scenario(root):
        (root / "private").write_text("secret")
        (root / "private").chmod(0o640)
        os.chown(root / "private", ALICE, TEAM)
        yield as_user(BOB, (root / "private").read_text)
        yield as_user(BOB, (root / "private").read_text, [TEAM])
        yield as_user(BOB, lambda: (root / "private").write_text("x"), [TEAM])
        yield as_user(BOB, lambda: (root / "private").chmod(0o666))

        (root / "team").mkdir()
        os.chown(root / "team", 0, TEAM)
        (root / "team").chmod(0o3777)
        yield as_user(ALICE, (root / "team/sub").mkdir)
        yield as_user(ALICE, (root / "team/file").touch)
        yield as_user(BOB, (root / "team/file").unlink)
        yield as_user(BOB, lambda: os.rename(root / "team/sub", root / "team/mine"))

        for name, change in {"write": lambda path: path.open("ab", 0).write(b"x"),
                             "truncate": lambda path: os.truncate(path, 1),
                             "chgrp": lambda path: os.chown(path, -1, BOB)}.items():
            for mode, groups in ((0o6777, []), (0o6767, []), (0o2767, []), (0o2767, [TEAM])):
                (root / name).write_text("program")
                os.chown(root / name, BOB, TEAM)
                (root / name).chmod(mode)
                yield as_user(BOB, lambda: change(root / name), groups)
                yield name, mode, groups, (root / name).stat().st_mode
        (root / "by root").touch()
        (root / "by root").chmod(0o6755)
        (root / "by root").open("ab", 0).write(b"x")
        yield (root / "by root").stat().st_mode

        capability = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)
        os.setxattr(root / "by root", "security.capability", capability)
        (root / "by root").open("ab", 0).write(b"x")
        yield os.listxattr(root / "by root")

    same_as_local(scenario)


def test_acls(same_as_local):
    def scenario(root):
        def setfacl(*words):
            succeeded(run("setfacl", *words, cwd=root))

        (root / "file").write_text("shared")
        (root / "file").chmod(0o600)
        setfacl("-m", f"u:{ALICE}:rw", "file")
        yield as_user(ALICE, (root / "file").read_text), as_user(BOB, (root / "file").read_text)
        (root / "file").chmod(0o640)
        yield as_user(ALICE, lambda: (root / "file").write_text("masked"))

        (root / "dir").mkdir()
        setfacl("-m", f"d:u:{BOB}:rwx,d:o:-", "dir")
        (root / "dir/sub").mkdir()
        (root / "dir/sub/file").write_text("inherited")
        os.mkfifo(root / "dir/fifo")
        os.symlink("sub", root / "dir/link")
        yield as_user(BOB, (root / "dir/sub/file").read_text)
        yield as_user(ALICE, (root / "dir/sub/file").read_text)

        (root / "plain").mkdir()
        setfacl("-m", "u::rwx,g::r,o::-,d:u::rw,d:g::rw,d:o::rw", "plain")
        (root / "plain/no umask").touch()
        setfacl("-k", "plain")
        (root / "plain/umask").touch()

        os.chown(root / "dir/sub/file", ALICE, TEAM)
        (root / "dir/sub/file").chmod(0o2770)
        os.link(root / "dir/sub/file", root / "setgid")
        acl = os.getxattr(root / "file", "system.posix_acl_access")
        yield as_user(ALICE, lambda: os.setxattr(root / "setgid", "system.posix_acl_access", acl))

    same_as_local(scenario)


def test_links_special_files_and_names(same_as_local):
    def scenario(root):
        (root / "a").write_text("one")
        os.link(root / "a", root / "b")
        (root / "b").write_text("two")
        yield (root / "a").read_text(), os.path.samefile(root / "a", root / "b")
        os.symlink("x/" * 2047 + "x", root / "long link")
        os.mknod(root / "null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        os.mknod(root / "disk", stat.S_IFBLK | 0o600, os.makedev(259, 70000))
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(root / "socket"))
        os.mkfifo(root / "fifo")
        fifo = os.open(root / "fifo", os.O_RDWR)
        os.unlink(root / "fifo")
        fsync_path(root)
        yield os.write(fifo, b"through"), os.read(fifo, 99), os.fstat(fifo).st_nlink
        os.close(fifo)
        for name in ("n" * 255, "n" * 256, "new\nline", "\udcff\udcfe", "日本語"):
            yield outcome((root / name).write_text, "named")

    same_as_local(scenario)


def test_rename_and_its_flags(same_as_local):
    def scenario(root):
        for name in ("d1/sub", "d2/full/x", "d2/empty"):
            (root / name).mkdir(parents=True)
        for name in ("f", "g", "d1/h"):
            (root / name).write_text(name)
        os.link(root / "f", root / "same")
        for old, new, flags in [
                ("f", "g", syscalls.NOREPLACE), ("f", "absent", syscalls.EXCHANGE),
                ("f", "same", 0), ("f", "g", syscalls.EXCHANGE), ("f", "d1", 0), ("d1", "f", 0),
                ("d1", "d1/sub/loop", 0), ("d1/sub", "d2/full", 0), ("d1/sub", "d2/empty", 0),
                ("d1/h", "d2/full", syscalls.EXCHANGE), ("g", "d1/new", syscalls.NOREPLACE),
                ("f", "same", 0), ("d2", "d3", 0)]:
            yield outcome(syscalls.rename, root / old, root / new, flags)
        yield os.path.samefile(root / "d1/h/..", root / "d1")

    same_as_local(scenario)


def test_xattrs(same_as_local):
    def scenario(root):
        path = root / "file"
        path.touch()
        for name, value, flags in [("user.a", b"1", os.XATTR_REPLACE), ("user.a", b"1", 0),
                                   ("user.a", b"2", os.XATTR_CREATE), ("user.empty", b"", 0),
                                   ("user." + "n" * 250, b"\0\xff", 0), ("trusted.t", b"t", 0),
                                   ("other.name", b"", 0), ("user.gone", b"x", 0)]:
            yield outcome(os.setxattr, path, name, value, flags)
        yield [outcome(os.removexattr, path, "user.gone") for _ in range(2)]
        yield outcome(os.getxattr, path, "user.gone")
        yield as_user(BOB, lambda: sorted(os.listxattr(path)))
        (root / "dir").mkdir()
        os.setxattr(root / "dir", "user.on", b"a directory")

    same_as_local(scenario)


def test_xattr_limits(realm):
    path = realm.mnt / "file"
    path.touch()
    value = random.Random(1).randbytes(64 * KIB)
    os.setxattr(path, "user.first", value)
    with pytest.raises(OSError) as refusal:
        os.setxattr(path, "user.second", value)
    assert refusal.value.errno == errno.ENOSPC
    realm.remount()
    assert os.listxattr(path) == ["user.first"] and os.getxattr(path, "user.first") == value


def test_sparse_files(realm):
    path = realm.mnt / "sparse"
    with open(path, "w+b", 0) as file:
        os.pwrite(file.fileno(), b"a" * 8192, MIB)
        os.pwrite(file.fileno(), b"z", 1 << 50)
        fallocate(file.fileno(), syscalls.PUNCH_HOLE | syscalls.KEEP_SIZE, MIB + 100, 900)
        fallocate(file.fileno(), syscalls.KEEP_SIZE, 1 << 50, MIB)
        fallocate(file.fileno(), 0, 1 << 50, 10)
        assert outcome(fallocate, file.fileno(), syscalls.COLLAPSE_RANGE, 0, 4096) == \
            os.strerror(errno.EOPNOTSUPP)
        assert outcome(os.pwrite, file.fileno(), b"x", (1 << 63) - 1) != 1

    for _ in ("cached", "cold"):
        assert path.stat().st_size == (1 << 50) + 10
        assert path.stat().st_blocks == (8192 - 900 + 1 + 511) // 512
        with open(path, "rb", 0) as file:
            edges = [0]
            for whence in [os.SEEK_DATA, os.SEEK_HOLE] * 3:
                edges.append(file.seek(edges[-1], whence))
            assert edges == [0, MIB, MIB + 100, MIB + 1000, MIB + 8192, 1 << 50, (1 << 50) + 1]
            assert outcome(file.seek, edges[-1], os.SEEK_DATA) == os.strerror(errno.ENXIO)
            assert os.pread(file.fileno(), 1002, MIB - 1) == b"\0" + b"a" * 100 + bytes(900) + b"a"
        realm.remount()


def test_direct_append_and_mappings(same_as_local):
    def scenario(root):
        block = mmap.mmap(-1, 8192)
        block[:] = random.Random(2).randbytes(8192)
        direct = os.open(root / "file", os.O_RDWR | os.O_CREAT | os.O_DIRECT)
        yield os.pwrite(direct, block, 4096), os.preadv(direct, [block], 0), block[:]
        os.close(direct)

        with open(root / "file", "ab", 0) as first, open(root / "file", "ab", 0) as second:
            for index in range(20):
                (first, second)[index % 2].write(b"%d," % index * 300)
            yield os.pwrite(first.fileno(), b"still at the end", 0), first.tell()

        with open(root / "file", "r+b", 0) as file:
            fd = file.fileno()
            with mmap.mmap(fd, 0) as shared, mmap.mmap(fd, 0, flags=mmap.MAP_PRIVATE) as private:
                private[0:7] = b"private"
                shared[5000:5006] = b"stored"
                yield os.pread(fd, 6, 5000), os.pread(fd, 7, 0), private[5000:5006]
                os.pwrite(fd, b"written", 5003)
                yield shared[5000:5010]
                shared[9000:9008] = b"no msync"

    same_as_local(scenario)


def test_programs_run_and_open_files_outlive_their_names(realm):
    program = shutil.copy("/bin/echo", realm.mnt)
    realm.remount()
    assert succeeded(run(program, "hello")) == "hello\n"

    data = random.Random(3).randbytes(5 * MIB)
    with open(realm.mnt / "gone", "w+b", 0) as file:
        os.unlink(realm.mnt / "gone")
        file.write(data)
        os.fsync(file.fileno())
        os.fchmod(file.fileno(), 0o400)
        assert os.fstat(file.fileno()).st_nlink == 0
        assert os.pread(file.fileno(), len(data), 0) == data
        assert realm.json("volume", "show", "demo/data")["used_bytes"] > len(data)
    wait_until(lambda: realm.json("volume", "show", "demo/data")["used_bytes"] < MIB)


def test_times(realm):
    path = realm.mnt / "file"
    path.touch()
    for times in [(1_234_567_890_123_456_789, -1_000_000_001), (1 << 62, 999_999_999)]:
        os.utime(path, ns=times)
        realm.remount()
        assert (path.stat().st_atime_ns, path.stat().st_mtime_ns) == times

    before = path.stat()
    path.write_text("x")
    written = path.stat()
    assert written.st_mtime_ns == written.st_ctime_ns > before.st_ctime_ns
    realm.remount()
    now = path.stat()  # a new mount may get another device number
    assert (now[:2], now[3:], now.st_mtime_ns) == (written[:2], written[3:], written.st_mtime_ns)


def test_statfs_and_quota(realm):
    status = os.statvfs(realm.mnt)
    assert status.f_namemax == 255 and 0 < status.f_bavail <= status.f_blocks

    realm.cli("volume", "set", "demo/data", "--quota", "8M")
    status = os.statvfs(realm.mnt)
    assert status.f_blocks * status.f_frsize == status.f_bavail * status.f_frsize == 8 * MIB
    with open(realm.mnt / "file", "wb", 0) as file:
        results = [outcome(file.write, b"q" * (MIB // 2)) for _ in range(17)]
        os.fsync(file.fileno())
    assert results == [MIB // 2] * 16 + [os.strerror(errno.EDQUOT)]
    assert (realm.mnt / "file").read_bytes() == b"q" * (8 * MIB)
    assert os.statvfs(realm.mnt).f_bavail == 0


def test_a_listing_is_stable_while_the_directory_changes(realm):
    names = {f"file-{index}" for index in range(1500)}
    for name in names:
        (realm.mnt / name).touch()
    order = os.listdir(realm.mnt)
    realm.remount()
    assert os.listdir(realm.mnt) == order

    for cold in (True, False):
        if cold:
            realm.remount()
        seen = []
        for entry in os.scandir(realm.mnt):
            seen.append(entry.name)
            os.rename(entry.path, entry.path + "+")
        assert sorted(seen) == sorted(names)
        names = {name + "+" for name in names}
    assert set(os.listdir(realm.mnt)) == names


def test_read_only_and_subdirectory_mounts(realm):
    (realm.mnt / "a/b").mkdir(parents=True)
    (realm.mnt / "a/b/file").write_text("inside")
    inner = realm.mount("--subdirectory", "a/b")
    (inner.path / "new").write_text("from below")
    assert sorted(os.listdir(inner.path)) == ["file", "new"]

    viewer = realm.mount("--read-only")
    assert (viewer.path / "a/b/new").read_text() == "from below"
    assert outcome((viewer.path / "x").touch) == os.strerror(errno.EROFS)
    (realm.mnt / "a/b/file").unlink()
    assert not (inner.path / "file").exists()

    assert "subdirectory /a/b/new" in realm.refuses("mount", "--subdirectory", "a/b/new",
                                                    "demo/data", realm.directory / "keys")
