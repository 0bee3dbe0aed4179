"""Scenes for test_library.py: paths and permissions, held against what the kernel does."""

import contextlib
import errno
import os
import random
import shutil
import struct

import libbulkhead as lib
from harness import read_config
from libbulkhead import call, connect, errno_of, open_file

USER, GROUP, SECOND_GROUP, STRANGER = 4001, 4002, 4003, 4004
NAMES = "abcd"
# Two causes hold at once: opening an unreadable directory, creating through a link to "itself/",
# or renaming a file to "its parent/", where kernels differ.
EITHER = {(errno.EISDIR, errno.EACCES), (errno.ELOOP, errno.EISDIR),
          (errno.ENOTDIR, errno.ENOTEMPTY)}


def config_for_user(realm):
    """A config, credential and key that USER owns."""
    home = realm.directory.with_name("user")
    if not home.exists():
        keys = read_config(realm.config)
        shutil.copytree(realm.directory / keys["key_directory"], home / "keys")
        shutil.copy(realm.directory / keys["credential"], home / "credential")
        (home / "config").write_text(
            f"mds = {keys['mds']}\ncredential = credential\nkey_directory = keys\n")
        for path in home, *home.rglob("*"):
            os.chown(path, USER, GROUP)
    return home / "config"


@contextlib.contextmanager
def as_user():
    os.setgroups([SECOND_GROUP])
    os.setegid(GROUP)
    os.seteuid(USER)
    yield
    os.seteuid(0)
    os.setegid(0)


def any_acl(dice):
    nobody = 0xFFFFFFFF
    entries = [(1, nobody), (2, dice.choice([USER, STRANGER])), (4, nobody),
               (8, dice.choice([SECOND_GROUP, STRANGER])), (16, nobody), (32, nobody)]
    return struct.pack("<I", 2) + b"".join(
        struct.pack("<HHI", tag, dice.choice([7, 7, 7, 6, 5, 0]), who) for tag, who in entries)


def grow(directory, dice, depth):
    for name in NAMES[:3]:
        path = directory / name
        kind = dice.choice("ddffl" if depth else "fl") if depth < 2 else "d"
        if kind == "l":
            path.symlink_to(dice.choice(["a", "b", "d", "c/", "a/b"]))
            continue
        path.mkdir() if kind == "d" else path.write_text("text")
        if kind == "d":
            grow(path, dice, depth - 1)
        os.chown(path, dice.choice([USER, STRANGER]), dice.choice([GROUP, SECOND_GROUP, STRANGER]))
        path.chmod(dice.choice([0o777, 0o777, 0o1777, 0o2777, 0o6777, 0o775, 0o757, 0o751, 0o660]))
        if dice.random() < 0.4:
            os.setxattr(path, "system.posix_acl_access", any_acl(dice))


def survey(top):
    return sorted((str(path.relative_to(top)), oct(s.st_mode), s.st_uid, s.st_gid,
                   path.is_file() and s.st_size) for path in top.rglob("*") for s in [path.lstat()])


def any_path(dice):
    path = "/".join(dice.choices(NAMES, k=dice.choice([1, 2, 2, 2, 3, 3])))
    return dice.choice(["", "", "", "./", "a/../"]) + path + dice.choice([""] * 7 + ["/"])


def any_call(dice, volume, mnt, tops):
    """The same call for the library, under tops[0], and for the kernel, under tops[1]."""
    first, second = any_path(dice), any_path(dice)
    ours, theirs = f"{tops[0]}/{first}", f"{mnt}/{tops[1]}/{first}"
    flags = dice.choice([os.O_RDONLY, os.O_RDWR, os.O_WRONLY | os.O_TRUNC]) | dice.choice(
        [0, 0, os.O_CREAT, os.O_CREAT | os.O_EXCL, os.O_NOFOLLOW])

    def open_mounted():
        open(os.open(theirs, flags, 0o2777), "rb", 0).close()  # which refuses a directory

    return (first, second, flags), *dice.choice([
        (lambda: lib.stat(volume, ours), lambda: os.stat(theirs)),
        (lambda: lib.stat(volume, ours, lib.NOFOLLOW), lambda: os.lstat(theirs)),
        *[(lambda: call("close", open_file(volume, ours, flags, 0o2777)), open_mounted)] * 4,
        (lambda: call("mkdir", volume, ours, 0o777), lambda: os.mkdir(theirs)),
        (lambda: call("rmdir", volume, ours), lambda: os.rmdir(theirs)),
        (lambda: call("unlink", volume, ours), lambda: os.unlink(theirs)),
        *[(lambda: call("rename", volume, ours, f"{tops[0]}/{second}", 0),
           lambda: os.rename(theirs, f"{mnt}/{tops[1]}/{second}"))] * 2])


def agrees_with_the_kernel(realm, seeds=range(30, 38)):
    config = config_for_user(realm)
    os.umask(0o027)
    with as_user():
        volume = connect(config)
    seen = set()
    for seed in seeds:
        tops = f"ours-{seed}", f"theirs-{seed}"
        for top in tops:
            (realm.mnt / top).mkdir()
            (realm.mnt / top).chmod(0o1777)
            grow(realm.mnt / top, random.Random(seed), 2)
        dice = random.Random(seed)
        with as_user():
            for step in range(250):
                about, ours, theirs = any_call(dice, volume, realm.mnt, tops)
                got, expected = errno_of(ours), errno_of(theirs)
                assert got == expected or (got, expected) in EITHER, (
                    seed, step, about, got, expected)
                seen.add(got)
        ours, theirs = (set(survey(realm.mnt / top)) for top in tops)
        assert ours == theirs, (seed, ours - theirs, theirs - ours)
    assert seen >= {0, errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.ELOOP, errno.ENOTEMPTY}

    (realm.mnt / "private").mkdir(0o700)
    assert errno_of(lib.listing, volume, "private") == errno.EACCES
    call("disconnect", volume)


def agrees_with_the_kernel_at_length(realm):
    agrees_with_the_kernel(realm, range(30, 60))


def stays_in_the_volume(realm):
    (realm.mnt / "in/deep").mkdir(parents=True)
    (realm.mnt / "in/file").write_text("inside")
    os.mkfifo(realm.mnt / "fifo")
    for name, target in ("deep", "in/deep"), ("absolute", "/in/file"), ("in/up", "../.."):
        (realm.mnt / name).symlink_to(target)
    volume = connect(realm.config)
    assert lib.pread(open_file(volume, "//deep/.././file"), 99) == b"inside"
    for path in "..", "in/../../in", "absolute", "in/up/in":
        assert errno_of(lib.stat, volume, path) == errno.EXDEV
    assert lib.stat(volume, "absolute", lib.NOFOLLOW).size == len("/in/file")
    assert errno_of(open_file, volume, "fifo") == errno.ENODEV
    assert errno_of(lib.listing, volume, "in/file") == errno.ENOTDIR
    call("disconnect", volume)
