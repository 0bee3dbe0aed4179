"""mount.bulkhead. guest_kernel_mounting.py has its option `kernel`."""

import os

import pytest

from harness import BIN, is_mounted, refused, run, succeeded

HELPER = BIN / "mount.bulkhead"


@pytest.mark.parametrize("line, cause", [
    ("a/b", "a volume and a directory"),
    ("a/b . -o rw,noexec", "no option noexec"),
    ("a/b . -o config", "needs a value"),
    ("a/b . -o config=", "needs a value"),
    ("a/b . -o metrics", "metrics=HOST:PORT"),
    ("a/b . -o kernel=no", "takes no value"),
    ("a/b . -o remount,ro", "mount again"),
    ("a/b . --colour", "--colour is unknown"),
    ("a/b . -N 1", "-N is unknown"),
    ("ab . -o ro", "TENANT/VOLUME"),
    ("a/b . -o config=absent", "absent"),
    ("a/b . -s -o colour=blue,config=absent", "absent"),
])
def test_a_bad_line_is_refused(tmp_path, line, cause):
    assert cause in refused(run(HELPER, *line.split(), cwd=tmp_path))


def test_help_and_a_dry_run(tmp_path):
    assert "config=FILE" in succeeded(run(HELPER, "--help"))
    options = "defaults,_netdev,x-systemd.automount,config=absent"
    assert succeeded(run(HELPER, "a/b", tmp_path, "-f", "-o", options)) == ""


def test_a_line_of_fstab(small_realm, workspace):
    (small_realm.mnt / "part").mkdir()
    (small_realm.mnt / "part/file").write_text("kept")
    (sbin := workspace / "sbin").mkdir()
    (sbin / "mount.bulkhead").symlink_to(HELPER)
    # From its parent, mount(8) takes the volume's name for a path.
    (place := workspace / "demo/data").mkdir(parents=True)
    (workspace / "fstab").write_text(
        f"demo/data {place} bulkhead config={small_realm.config},subdirectory=part,ro,_netdev,"
        "nofail,x-systemd.mount-timeout=30 0 0\n")
    script = """mount --bind sbin /sbin
                mount --fstab fstab -a
                trap 'umount demo/data' EXIT
                (cd / && mount --fstab "$OLDPWD/fstab" -a)
                findmnt -rno SOURCE,FSTYPE,VFS-OPTIONS --mountpoint "$PWD/demo/data"
                cat demo/data/file"""
    said = succeeded(run("unshare", "--mount", "sh", "-ec", script, cwd=workspace,
                         env={**os.environ, "BULKHEAD_NO_SCOPE": "1"}))
    assert said == "demo/data fuse.bulkhead ro,nosuid,nodev,noatime\nkept"
    assert not is_mounted(place)
    said = run(HELPER, "demo/data", place, "-o", f"config={small_realm.config},kernel")
    assert "bulkhead.ko" in refused(said), "only the guests have the module"
