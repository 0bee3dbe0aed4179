"""Upgrades, take-overs and healing when something else is wrong too."""

import contextlib
import errno
import fcntl
import os
import shutil
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest
from harness import (BIN, MIB, SMALL, Mount, Pid, edit_config, fsync_path, is_mounted, run,
                     succeeded, unmount, wait_until, write_synced)
from syscalls import errno_of

NOBODY = 65534


def install(source, target):
    """As a package manager does."""
    shutil.copy(source, target.with_suffix(".new"))
    target.with_suffix(".new").rename(target)


def program_of(pid):
    return os.stat(f"/proc/{pid}/exe").st_ino


def test_an_upgrade_runs_what_is_installed_and_a_bad_one_changes_nothing(small_realm, workspace):
    realm, programs = small_realm, workspace / "bin"
    programs.mkdir()
    for name in ("bulkhead", "bulkhead-client"):
        shutil.copy(BIN / name, programs)
    installed = programs / "bulkhead-client"
    mount = Mount(realm.config, "demo/data", workspace / "mnt", programs=programs)
    first, supervisor = mount.pid, mount.supervisor.pid
    with open(mount.path / "file", "wb", buffering=0) as file:
        file.write(b"one ")
        install("/bin/false", installed)
        assert "was not upgraded" in realm.refuses("client", "upgrade", mount.path)
        install(BIN / "bulkhead-client", installed)
        keys = realm.directory / "keys"
        keys.rename(workspace / "away")
        assert "key" in realm.refuses("client", "upgrade", mount.path)
        (workspace / "away").rename(keys)
        assert mount.pid == first

        file.write(b"two ")
        done = realm.json("client", "upgrade", "--all")
        assert {row["mount_point"] for row in done} == {str(mount.path), str(realm.mnt)}
        assert program_of(mount.pid) == installed.stat().st_ino
        wait_until(lambda: program_of(supervisor) == installed.stat().st_ino)
        second = mount.pid
        os.kill(supervisor, signal.SIGUSR2)
        wait_until(lambda: mount.pid != second)
        file.write(b"three")
    assert "no volume is mounted" in realm.refuses("client", "upgrade", programs)
    assert "--all" in realm.refuses("client", "upgrade")
    os.kill(supervisor, signal.SIGTERM)
    assert mount.wait() == 0 and not is_mounted(mount.path)
    assert (realm.mnt / "file").read_bytes() == b"one two three"


def test_another_supervisor_takes_a_mount_over(small_realm, workspace):
    realm, path = small_realm, workspace / "mnt"
    old = Mount(realm.config, "demo/data", path, "--take-over", name="old")
    with open(path / "file", "wb", buffering=0) as file:
        file.write(b"before ")
        assert "--read-only" in realm.refuses("mount", "--take-over", "--read-only", "demo/data",
                                              path)
        assert "already mounted" in realm.refuses("mount", "demo/data", path)
        assert "state directory" in realm.refuses("mount", "--take-over", "demo/data", realm.mnt)
        assert old.running()
        new = Mount(realm.config, "demo/data", path, "--take-over", name="new")
        assert not old.running() and old.process.poll() is None
        old.process.terminate()
        assert old.wait() == 0
        file.write(b"after")
        os.fsync(file.fileno())
        new.crash()
    assert (realm.mnt / "file").read_bytes() == b"before after"

    supervisor = new.supervisor
    os.kill(supervisor.pid, signal.SIGUSR2)
    wait_until(lambda: "is making way" in new.log.read_text())
    supervisor.kill()
    wait_until(lambda: "the supervisor is gone" in new.log.read_text())
    assert (path / "file").read_bytes() == b"before after"
    assert "no supervisor" in realm.refuses("mount", "--take-over", "demo/data", path)
    unmount(path)


def prepared(realm, *arguments):
    """A command to run later. A new process closes the files that it inherits, which may wait."""
    shell = subprocess.Popen(["sh", "-c", 'read -r _ && exec "$@"', "-", BIN / "bulkhead",
                              "--config", realm.config, *arguments], stdin=subprocess.PIPE)

    def finish():
        shell.communicate(b"\n")
        assert shell.returncode == 0
    return finish


def test_healing_waits_for_the_mds_and_reports_an_eviction(small_realm):
    realm = small_realm
    write_synced(realm.mnt / "file", b"kept")
    other = realm.mount()
    gone, = (row for row in realm.json("client", "list") if row["pid"] == realm.client.pid)
    start_mds = prepared(realm, "local", "up", realm.directory)
    evict = prepared(realm, "client", "evict", "demo/data", gone["id"])
    with open(realm.mnt / "file", "r+b", buffering=0) as locked, ThreadPoolExecutor(1) as pool:
        fcntl.flock(locked, fcntl.LOCK_EX)
        realm.mds.kill()
        os.kill(realm.client.pid, signal.SIGKILL)
        reading = pool.submit(os.pread, locked.fileno(), 10, 0)
        wait_until(lambda: "calls wait until a daemon" in realm.client.log.read_text())
        start_mds()
        assert reading.result() == b"kept"
        with open(other.path / "file", "rb") as rival:
            assert errno_of(fcntl.flock, rival, fcntl.LOCK_EX | fcntl.LOCK_NB) == errno.EAGAIN

        realm.client.freeze()
        evict()
        realm.client.crash()
        assert errno_of(locked.write, b"unguarded") == errno.EIO
        assert errno_of(locked.close) == errno.EIO
    assert (realm.mnt / "file").read_bytes() == b"kept"


@pytest.mark.soak
def test_a_mount_that_cannot_heal_ends_when_it_should(make_realm, workspace):
    realm = make_realm(*SMALL)
    keys, away = realm.directory / "keys", workspace / "away"
    unmounted, stopped = realm.mount(), realm.mount()
    keys.rename(away)
    for mount in (unmounted, stopped):
        os.kill(mount.pid, signal.SIGKILL)
        mount.wait_until(lambda: "calls wait until a daemon" in mount.log.read_text())
    assert unmounted.unmount() == 1
    stopped.process.terminate()
    assert stopped.wait() == 1 and not is_mounted(stopped.path)
    away.rename(keys)

    config = realm.directory / "host"
    realm.cli("volume", "credential", "demo/data", "--out", workspace / "host.pem")
    made, = realm.json("credential", "list", "demo/data")
    shutil.copy(realm.config, config)
    edit_config(config, credential=workspace / "host.pem")
    revoked = realm.mount(config=config)
    revoked.freeze()
    realm.cli("credential", "revoke", "demo/data", str(made["id"]))
    os.kill(revoked.pid, signal.SIGKILL)
    assert revoked.wait() == 1 and "revoked" in revoked.log.read_text()
    assert errno_of(os.listdir, revoked.path) == errno.ENOTCONN


@pytest.mark.soak
def test_an_upgrade_waits_for_changes_that_cannot_be_stored(small_realm):
    realm = small_realm
    first = realm.client.pid
    with open(realm.mnt / "file", "wb", buffering=0) as file, ThreadPoolExecutor(1) as pool:
        file.write(b"a")
        os.fsync(file.fileno())
        for server in realm.servers:
            server.freeze()
        file.write(b"b")
        upgrading = pool.submit(realm.cli, "client", "upgrade", realm.mnt)
        assert not wait([upgrading], 5).done
        assert realm.client.pid == first and realm.client.running()
        for server in realm.servers:
            server.thaw()
        upgrading.result()
        os.fsync(file.fileno())
    assert realm.client.pid != first and (realm.mnt / "file").read_bytes() == b"ab"


def test_each_daemon_gets_a_passphrase_that_was_given_once(small_realm, workspace):
    realm, passphrase = small_realm, workspace / "passphrase"
    passphrase.write_text("said only once\n")
    key = realm.cli("key", "create", "file:locked", "--passphrase-file", passphrase).strip()
    realm.cli("volume", "create", "demo/locked", "--storageset", "default", "--key", key,
              "--passphrase-file", passphrase)
    mount = realm.mount("--passphrase-file", passphrase, volume="demo/locked")
    passphrase.unlink()
    write_synced(mount.path / "file", b"secret")
    realm.cli("client", "upgrade", mount.path)
    mount.crash()
    assert (mount.path / "file").read_bytes() == b"secret"


MAPPED_READER = """
import mmap, sys
with open(sys.argv[1], "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
    print(mapped[:1], flush=True)
    input()
    print(mapped[-1:])
"""


@contextlib.contextmanager
def stalled_fault(realm, path):
    """A program waits for a page of the file, until the servers are thawed."""
    with subprocess.Popen([sys.executable, "-c", MAPPED_READER, path], text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=1) as reader:
        assert reader.stdout.readline() == "b'a'\n"
        for server in realm.servers:
            server.freeze()
        print(file=reader.stdin)
        wait_until(lambda: "folio_wait" in Path(f"/proc/{reader.pid}/wchan").read_text())
        yield
        for server in realm.servers:
            server.thaw()
        assert reader.stdout.readline() == "b'z'\n"


@pytest.mark.soak
def test_a_daemon_that_dies_while_a_recall_waits_for_a_locked_page_is_replaced(small_realm):
    realm = small_realm
    other = realm.mount()
    (other.path / "top/sub").mkdir(parents=True)
    for name in ("file", "next"):
        write_synced(other.path / "top" / name, b"a" * (40 * MIB - 1) + b"z")
    write_synced(realm.mnt / "top/sub/log", b"synced")
    old = Pid(realm.client.pid)
    with ThreadPoolExecutor(1) as pool, stalled_fault(realm, realm.mnt / "top/file"):
        (realm.mnt / "top/sub/log").write_bytes(b"lost")
        # Whoever now asks for a lease on `top` waits behind this, and this for the page.
        recalling = pool.submit(os.rename, other.path / "top/next", other.path / "top/file")
        wait_until(lambda: "D" in old.states())
        realm.client.crash()
        assert old.running()
    recalling.result()
    assert errno_of(fsync_path, realm.mnt / "top") == errno.EIO
    wait_until(lambda: not old.running())
    wait_until(lambda: errno_of(realm.client.metrics) is None)


@pytest.mark.soak
def test_pages_do_not_outlive_their_lease_while_there_is_no_daemon(make_realm, workspace):
    realm = make_realm(*SMALL, mds={"lease_ms": 2000})
    other = realm.mount()
    write_synced(other.path / "file", b"a" * 99 + b"z")
    with subprocess.Popen([sys.executable, "-c", MAPPED_READER, realm.mnt / "file"], text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=1) as reader:
        assert reader.stdout.readline() == "b'a'\n"
        (realm.directory / "keys").rename(workspace / "away")
        os.kill(realm.client.pid, signal.SIGKILL)
        with open(other.path / "file", "r+b", buffering=0) as file:
            file.write(b"n" * 100)
        print(file=reader.stdin)
        wait_until(lambda: reader.poll() is not None or
                   "folio_wait" in Path(f"/proc/{reader.pid}/wchan").read_text())
        (workspace / "away").rename(realm.directory / "keys")
        assert reader.stdout.readline() == "b'n'\n"


def test_a_mount_that_ends_just_after_a_crash_reports_its_losses(small_realm):
    mount = small_realm.mount()
    write_synced(mount.path / "file", b"synced")
    for server in small_realm.servers:
        server.freeze()
    (mount.path / "file").write_bytes(b"lost")
    supervisor = mount.supervisor
    os.kill(mount.pid, signal.SIGKILL)
    mount.wait_until(lambda: "starting another" in mount.log.read_text())
    os.kill(supervisor.pid, signal.SIGTERM)
    assert mount.wait() == 1 and not is_mounted(mount.path)
    assert "lost" in mount.log.read_text()


@pytest.mark.soak
def test_a_users_own_mount_heals_and_is_upgraded(make_realm, workspace):
    realm = make_realm(start=False)
    shutil.copytree(BIN, workspace / "bin", ignore=shutil.ignore_patterns("*-csi"))
    os.mknod(workspace / "fuse", stat.S_IFCHR, os.stat("/dev/fuse").st_rdev)
    (workspace / "fuse").chmod(0o666)
    os.chown(workspace, NOBODY, NOBODY)
    script = """
        cd "$1"; bin/bulkhead local up "$2" --servers 3 --ec 2+1
        exec 3>"$2/mnt/file"; echo one >&3; sync "$2/mnt"
        kill -9 "$(cat "$2/client/pid")"; echo two >&3
        bin/bulkhead client upgrade "$2/mnt"; echo three >&3; exec 3>&-
        kill "$(cat "$2/client/pid")"
        while grep -q "$2/mnt" /proc/self/mounts; do sleep 0.1; done
        bin/bulkhead local up "$2"; cat "$2/mnt/file"; bin/bulkhead local down "$2" >/dev/null"""
    said = succeeded(run(
        "unshare", "--mount", "sh", "-ec", 'mount --bind "$0" /dev/fuse; exec "$@"',
        workspace / "fuse", "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups",
        "sh", "-ec", script, "-", workspace, realm.directory, timeout=140))
    assert said.endswith("one\ntwo\nthree\n")
