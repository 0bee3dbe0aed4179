"""What pods need of a mount: a root that they can write, and no bare directory that they can."""

import contextlib
import os
import stat
import subprocess

from harness import BIN, is_mounted, refused, run, succeeded, unmount
from rest import Rest
from syscalls import as_user, outcome

CREATE = ("volume", "create", "--storageset", "default")


def describe(path):
    status = path.stat()
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)


def touch(path):
    return lambda: os.close(os.open(path, os.O_CREAT | os.O_WRONLY))


def test_a_volumes_root_has_the_owner_and_mode_asked_for(small_realm):
    realm = small_realm
    admin = Rest.of(realm)
    for option, value in [("--owner", "alice"), ("--owner", "1000:"), ("--owner", "4294967295"),
                          ("--mode", "778"), ("--mode", "10000")]:
        assert f"{option} cannot be '{value}'" in realm.refuses(*CREATE, "demo/a", option, value)
    for field, value in [("root_mode", 775), ("root_mode", "u+w"), ("root_mode", "-1"),
                         ("root_mode", "40755"), ("root_gid", 2**32 - 1)]:
        reply = admin.request("PUT", "/v1/tenants/new/volumes/a",
                              {"storageset": "default", "cipher": "none", field: value})
        assert reply.status == 400 and f"'{field}'" in reply.error["message"]
    assert [tenant["name"] for tenant in realm.json("tenant", "list")] == ["demo"]
    assert describe(realm.mnt) == (0, 0, 0o755)

    realm.cli(*CREATE, "demo/a", "--owner", "1000:2000", "--mode", "2770")
    root = realm.mount(volume="demo/a").path
    assert describe(root) == (1000, 2000, 0o2770)
    assert as_user(1001, touch(root / "member"), groups=[2000]) is None
    assert describe(root / "member")[:2] == (1001, 2000)
    assert as_user(1002, touch(root / "stranger")) == "Permission denied"

    realm.cli(*CREATE, "demo/b", "--owner", "1000")
    assert describe(realm.mount(volume="demo/b").path) == (1000, 1000, 0o755)


@contextlib.contextmanager
def guarded(path):
    """A workspace cannot be removed with an immutable directory in it."""
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", "--quiet", path], stderr=subprocess.DEVNULL)
        subprocess.run(["chattr", "-i", path], stderr=subprocess.DEVNULL)


def assert_guarded(path):
    assert not is_mounted(path)
    assert outcome(touch(path / "by-root")) == "Operation not permitted"
    assert as_user(1000, touch(path / "by-user")) == "Permission denied"
    assert as_user(1000, lambda: os.listdir(path)) == "Permission denied"


def test_a_guarded_mount_point_is_no_use_while_bare(small_realm, workspace):
    realm = small_realm
    with guarded(workspace / "new/point") as point:
        # Just when the mount fails, the guard matters most.
        realm.refuses("mount", "--guard", "demo/missing", f"{point}/")
        assert_guarded(point)
        realm.cli("mount", "--guard", "demo/data", point)
        (point / "file").write_text("in the volume")
        assert describe(point) == (0, 0, 0o755)
        unmount(point)
        assert_guarded(point)
        succeeded(run("chattr", "-i", point))
        point.rmdir()

    (workspace / "link").symlink_to(realm.mnt)
    with guarded(realm.mnt):
        assert "already mounted" in realm.refuses("mount", "--guard", "demo/data",
                                                  workspace / "link")
        assert describe(realm.mnt) == (0, 0, 0o755)
        assert (realm.mnt / "file").read_text() == "in the volume"
        realm.unmount()
        assert_guarded(realm.mnt)


def test_the_guard_says_what_it_cannot_do(workspace):
    config = workspace / "no-config"

    def guard(path, *before):
        return run(*before, BIN / "bulkhead", "--config", config, "mount", "--guard", "a/b", path)

    point = workspace / "point"
    point.mkdir(0o755)
    (point / "stray").touch()
    assert "holds files" in refused(guard(point))
    assert describe(point) == (0, 0, 0o755)
    assert "not a directory" in refused(guard(point / "stray"))
    assert "cannot make" in refused(guard(point / "stray/below"))
    on_tmpfs = ("unshare", "--mount", "sh", "-ec", 'mount -t tmpfs none "$0"; exec "$@"', point)
    assert "another file system" in refused(guard(point, *on_tmpfs))

    (point / "stray").unlink()
    assert "root can still write" in guard(point, "setpriv",
                                           "--bounding-set=-linux_immutable").stderr
    assert describe(point) == (0, 0, 0)
