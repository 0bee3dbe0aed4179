"""Mount credentials: their reach, their options, revoking and renewing them."""

import errno
import json
import os
import stat
import time

import pytest

import libbulkhead
from harness import edit_config, fsync_path, is_mounted, run, succeeded, wait_until, write_synced
from syscalls import as_user, outcome

NOBODY = 65534
DENIED, NOT_PERMITTED = os.strerror(errno.EACCES), os.strerror(errno.EPERM)


@pytest.fixture
def realm(make_realm):
    return make_realm("--servers", "2", "--ec", "1+1")


def issue(realm, name, *options, volume="demo/data"):
    """The config of a host that has a new credential, which lies beside it."""
    config = realm.directory / f"{name}.config"
    realm.cli("volume", "credential", volume, "--out", config.with_suffix(".pem"), *options)
    config.write_text(realm.config.read_text())
    edit_config(config, credential=config.with_suffix(".pem"))
    return config


def credentials_in_use(realm):
    return sorted(client["credential"] or 0 for client in realm.json("client", "list", "demo/data"))


def audited(realm, action):
    lines = realm.cli("audit", "export", "--tenant", "demo").splitlines()
    return [record for record in map(json.loads, lines) if record.get("action") == action]


def test_reach_and_revocation(realm, workspace):
    spare = workspace / "spare"
    spare.mkdir()
    realm.cli("tenant", "create", "rival")
    realm.cli("volume", "create", "rival/data", "--storageset", "default")
    rival = issue(realm, "rival", volume="rival/data")
    there, absent = (realm.refuses("--config", rival, "mount", name, spare).replace(name, "")
                     for name in ("demo/data", "demo/none"))
    assert there == absent and "credential is not for" in there

    configs = [issue(realm, "first"), issue(realm, "second"), issue(realm, "reader", "--read-only")]
    first, second, reader = (realm.mount(config=config) for config in configs)
    assert credentials_in_use(realm) == [0, 1, 2, 3]
    write_synced(first.path / "file", b"data")
    assert (reader.path / "file").read_bytes() == b"data"
    assert outcome((reader.path / "new").touch) == os.strerror(errno.EROFS)

    realm.cli("credential", "revoke", "demo/data", "1")
    assert credentials_in_use(realm) == [0, 2, 3]
    wait_until(lambda: "this mount has ended" in first.log.read_text())
    assert "credential 1 of demo/data has been revoked" in first.log.read_text()
    assert outcome((first.path / "file").read_bytes) == os.strerror(errno.EIO)
    assert "revoked" in realm.refuses("--config", configs[0], "mount", "demo/data", spare)
    assert first.unmount() == 0 and not is_mounted(spare)

    second.freeze()
    realm.mds.kill()
    realm.up()
    realm.cli("credential", "revoke", "demo/data", "2")
    write_synced(realm.mnt / "file", b"more")
    second.thaw()
    wait_until(lambda: "this mount has ended" in second.log.read_text())
    assert credentials_in_use(realm) == [0, 3]
    wait_until(lambda: any(record["actor"]["name"].endswith(".2") and "revoked" in str(record)
                           for record in audited(realm, "evict")))


def check_opens_are_audited(realm):
    realm.mnt.chmod(0o755)
    (realm.mnt / "unseen").touch()
    realm.cli("volume", "set", "demo/data", "--audit-opens", "on")
    host = realm.mount()
    paths = [host.path / f"secret-name-{index}" for index in range(1100)]
    for path in paths:
        path.touch(0o644)
    assert as_user(1000, lambda: paths[0].read_text() + paths[0].read_text()) == ""
    subjects = [f"inode {path.stat().st_ino}" for path in paths]
    assert host.unmount() == 0

    wait_until(lambda: audited(realm, "unmount"))
    opens = audited(realm, "open")
    assert [r["subject"] for r in opens if r["details"]["access"] == "write"] == subjects
    reads = [record for record in opens if record["details"]["uid"] == "1000"]
    assert {(r["subject"], r["details"]["host"]) for r in reads} == {(subjects[0], os.uname()[1])}
    assert sum(int(record["details"]["count"]) for record in reads) == 2
    assert "secret-name" not in str(opens)


def lay_out_roots_files(root):
    root.chmod(0o755)
    for name, mode in ("open", 0o777), ("private", 0o700), ("sticky", 0o1777):
        (root / name).mkdir()
        (root / name).chmod(mode)
        (root / name / "file").write_text("root's")
        (root / name / "file").chmod(0o644)
    for name, mode in ("secret", 0o600), ("group", 0o640), ("setuid", 0o4777):
        (root / name).write_text("root's")
        (root / name).chmod(mode)
    (root / "private/inner").mkdir(0o755)
    os.chown(root / "private", 1000, 1000)


def squashes_in_the_library(realm):
    volume = libbulkhead.connect(realm.directory / "squashed.config")
    for path, flags in (("secret", os.O_RDONLY), ("group", os.O_RDONLY),
                        ("private/file", os.O_RDONLY), ("new", os.O_CREAT | os.O_WRONLY)):
        assert libbulkhead.errno_of(libbulkhead.open_file, volume, path, flags) == errno.EACCES
    libbulkhead.open_file(volume, "open/library", os.O_CREAT | os.O_WRONLY)
    attr = libbulkhead.stat(volume, "open/library")
    assert (attr.uid, attr.gid) == (NOBODY, NOBODY)
    libbulkhead.call("disconnect", volume)


def check_root_squash(realm):
    lay_out_roots_files(realm.mnt)
    top = realm.mount(config=issue(realm, "squashed", "--root-squash")).path
    theirs, mine = top / "open/file", top / "open/mine"

    # The owner's lookups must not leave a way in for root.
    assert as_user(1000, lambda: [entry.stat().st_uid for entry in os.scandir(top / "private")])
    assert as_user(1000, (top / "private/file").read_text) == "root's"
    for call in ((top / "private/file").read_text, (top / "private/inner").stat,
                 (top / "secret").read_text, (top / "group").read_text, (top / "new").touch,
                 (top / "new").mkdir, (top / "secret").unlink, lambda: theirs.write_text(""),
                 lambda: os.listdir(top / "private"), lambda: os.truncate(theirs, 0),
                 lambda: os.utime(theirs), lambda: theirs.rename(top / "moved"),
                 lambda: os.setxattr(theirs, "user.a", b""),
                 lambda: os.getxattr(top / "secret", "user.a")):
        assert outcome(call) == DENIED
    assert as_user(1000, (top / "group").read_text, groups=[0]) == DENIED

    mine.write_text(theirs.read_text())
    mine.chmod(0o600)
    os.utime(mine, (1, 1))
    os.setxattr(mine, "user.a", b"b")
    assert (mine.stat().st_uid, mine.stat().st_gid, mine.read_text()) == (NOBODY, NOBODY, "root's")
    for call in (lambda: theirs.chmod(0o666), lambda: os.chown(mine, 0, -1),
                 lambda: os.chown(mine, -1, 0), lambda: os.chown(theirs, NOBODY, -1),
                 lambda: os.utime(theirs, (1, 1)), (top / "sticky/file").unlink,
                 lambda: mine.rename(top / "sticky/file"),
                 lambda: os.link(top / "secret", top / "open/link"),
                 lambda: os.mknod(top / "open/null", stat.S_IFCHR, os.makedev(1, 3)),
                 lambda: os.setxattr(mine, "trusted.a", b"")):
        assert outcome(call) == NOT_PERMITTED
    (top / "setuid").write_text("changed")
    assert stat.S_IMODE((realm.mnt / "setuid").stat().st_mode) == 0o777

    libbulkhead.run_scene(squashes_in_the_library, realm)
    succeeded(run("setfacl", "-m", f"u:{NOBODY}:r", realm.mnt / "secret"))
    assert (top / "secret").read_text() == "root's"
    fsync_path(top)
    assert "evicted" not in realm.mds.log.read_text()


def test_audited_opens_and_root_squash(realm):
    check_opens_are_audited(realm)
    realm.cli("volume", "set", "demo/data", "--audit-opens", "off")
    check_root_squash(realm)


def test_renewal(realm):
    began = time.monotonic()
    config = issue(realm, "host", "--expires", "10")
    credential = config.with_suffix(".pem")
    credential.chmod(0o640)
    original = credential.read_text()
    mounts = [realm.mount(config=config) for _ in range(2)]

    # A name with no room for a temporary file's suffix cannot be replaced, even by root.
    stuck = issue(realm, "stuck", "--expires", "10")
    fixed = stuck.with_suffix(".pem").rename(stuck.with_name("x" * 255))
    edit_config(stuck, credential=fixed)
    warner = realm.mount(config=stuck)

    with open(mounts[0].path / "job", "wb", 0) as job:
        while time.monotonic() < began + 11:
            job.write(b"before")
            time.sleep(0.2)
        assert credential.read_text() != original
        assert stat.S_IMODE(credential.stat().st_mode) == 0o640
        assert warner.log.read_text().count("cannot renew the certificate") >= 1
        write_synced(warner.path / "late", b"its connection outlasts its certificate")
        assert warner.unmount() == 0

        realm.mds.kill()
        realm.up()
        job.write(b"after")
        os.fsync(job.fileno())
    assert (mounts[1].path / "job").read_bytes().endswith(b"beforeafter")
    assert "evicted" not in realm.mds.log.read_text()
