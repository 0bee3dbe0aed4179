"""The daemon's side of a kernel mount: its refusals, its start and end, and its plans."""

import errno
import os
import random
import signal
import sys

import pytest

import syscalls
from guest_kernel import counting, opened
from harness import (BIN, KIB, MIB, SMALL, is_kernel_mount, is_mounted, refused, run, succeeded,
                     unmount)

NOBODY = 65534


def refusals(realm, place):
    command = (BIN / "bulkhead-client", "--config", realm.config, "--kernel", "demo/data", place)
    # It keeps only the right to reach its files.
    as_user = ("setpriv", f"--reuid={NOBODY}", "--inh-caps=+dac_override",
               "--ambient-caps=+dac_override")
    assert "only root" in refused(run(*as_user, *command))
    succeeded(run("rmmod", "bulkhead"))
    try:
        assert "is not loaded" in refused(run(*command))
    finally:
        succeeded(run("insmod", os.environ["BULKHEAD_MODULE"]))
    assert not is_mounted(place)


def mount_finds_the_helper(realm, place):
    (realm.mnt / "part").mkdir()
    (realm.mnt / "part/file").write_text("first")
    (sbin := place / "sbin").mkdir()
    (sbin / "mount.bulkhead").symlink_to(BIN / "mount.bulkhead")
    succeeded(run("mount", "--bind", sbin, "/sbin"))
    try:
        succeeded(run("mount", "-t", "bulkhead", "demo/data", place, "-o",
                      f"config={realm.config},kernel,ro,subdirectory=part,_netdev"))
    finally:
        succeeded(run("umount", "/sbin"))
    assert is_kernel_mount(place)
    wanted = os.ST_RDONLY | os.ST_NOSUID | os.ST_NODEV
    assert os.statvfs(place).f_flag & wanted == wanted
    assert (place / "file").read_text() == "first"
    (realm.mnt / "part/file").write_text("other")
    assert (place / "file").read_text() == "other"
    assert str(place) in realm.cli("du", place)
    unmount(place)


def scattered_extents(realm, _):
    """More pieces than a plan holds, of odd sizes, with holes and a run of tiny ones."""
    dice = random.Random(1)
    lengths = [dice.randrange(17 * KIB, 20 * KIB) for _ in range(80)] + [100] * 40 + [MIB + 1]
    expected = bytearray()
    with opened(realm.mnt / "scattered", os.O_WRONLY | os.O_CREAT) as fd:
        for length in lengths:
            expected += bytes(dice.randrange(1, 5000))
            os.pwrite(fd, data := dice.randbytes(length), len(expected))
            expected += data
        os.fsync(fd)
    mount = realm.mount("--kernel")
    with counting(mount.path) as moved, opened(mount.path / "scattered", os.O_RDONLY) as fd:
        for offset in dice.sample(range(len(expected)), 20):
            assert os.pread(fd, 9000, offset) == expected[offset:offset + 9000]
        assert (mount.path / "scattered").read_bytes() == expected
    assert moved["read_kernel"] > 2 * MIB and moved["read_daemon"] and not moved["read_failed"]
    assert mount.unmount() == 0


def a_signal_drains_and_unmounts(realm, _):
    mount = realm.mount("--kernel")
    data = os.urandom(3 * MIB)
    fd = os.open(mount.path / "held", os.O_WRONLY | os.O_CREAT)
    assert os.write(fd, data) == len(data)
    os.kill(mount.pid, signal.SIGTERM)
    assert mount.wait() == 0
    assert not is_mounted(mount.path)
    assert syscalls.outcome(os.write, fd, b"late") == os.strerror(errno.ENOTCONN)
    syscalls.outcome(os.close, fd)
    assert (realm.mnt / "held").read_bytes() == data


@pytest.mark.soak
def test_mounting(make_realm, tmp_path):
    realm = make_realm(*SMALL)
    for scene in (refusals, mount_finds_the_helper, scattered_extents,
                  a_signal_drains_and_unmounts):
        print(scene.__name__, file=sys.stderr)
        (place := tmp_path / scene.__name__).mkdir()
        scene(realm, place)
