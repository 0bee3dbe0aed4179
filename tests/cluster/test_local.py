"""`bulkhead local up` and `down`."""

import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import janitor
from harness import (BIN, MIB, Child, bulkhead, edit_config, is_mounted, read_config, run,
                     succeeded, write_synced)
from syscalls import outcome

PAIR = "--servers", "2", "--ec", "1+1"


@pytest.fixture
def realm(make_realm):
    return make_realm(*PAIR)


def pids(realm):
    return {daemon.name: daemon.pid for daemon in realm.daemons}


def assert_whole(realm):
    """Each daemon runs exactly once, and the mount takes a write."""
    assert sorted(janitor.daemons(realm.directory)) == sorted(pids(realm).values())
    write_synced(realm.mnt / "probe", b"works")


def test_layout_and_detachment(make_realm, workspace):
    realm = make_realm(name="my realm #1; é", start=False)
    with open(workspace / "inherited", "w") as inherited:
        said = succeeded(bulkhead("local", "up", "my realm #1; é/", cwd=workspace,
                                  pass_fds=[inherited.fileno()]))
    assert str(realm.mnt) in said and str(realm.directory / "keys") in said
    assert len(realm.servers) == 6
    assert_whole(realm)
    for daemon in realm.daemons:
        assert daemon.data.is_dir() and daemon.log.is_file()
        assert os.getsid(daemon.pid) == daemon.pid
        assert os.readlink(f"/proc/{daemon.pid}/cwd") == "/"
        held = {outcome(os.readlink, fd) for fd in Path(f"/proc/{daemon.pid}/fd").iterdir()}
        assert not held & {inherited.name, str(realm.directory)}
    low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    for daemon in (realm.mds, *realm.servers):
        host, port = read_config(daemon.config)["listen"].split(":")
        assert host == "127.0.0.1" and not low <= int(port) <= high

    realm.down()
    assert not janitor.daemons(workspace) and not is_mounted(realm.mnt)
    assert set(pids(realm).values()) == {None}
    realm.down()

    moved = make_realm(name="moved", start=False)
    realm.directory.rename(moved.directory)
    moved.up()
    assert (moved.mnt / "probe").read_bytes() == b"works"


def check_a_rerun_starts_only_what_is_not_running(realm):
    before = pids(realm)
    realm.up()
    assert pids(realm) == before
    for victim in (realm.servers[1], realm.mds, realm.client):
        before = pids(realm)
        os.kill(victim.pid, 9)  # with no wait, as a shell would
        realm.up()
        assert [name for name, pid in pids(realm).items() if pid != before[name]] == [victim.name]
        assert_whole(realm)


def test_options_bind_a_realm(make_realm):
    realm = make_realm("--servers", "3", "--ec", "2+1", "--cipher", "aes-256-gcm", "--mds", "1",
                       "--transport", "tcp")
    assert realm.json("volume", "show", "demo/data")["cipher"] == "aes-256-gcm"
    realm.down()
    for option, value in (("--ec", "4+2"), ("--cipher", "none"), ("--servers", "2")):
        assert f"leave out {option}" in realm.refuses("local", "up", realm.directory, option, value)
    assert not janitor.daemons(realm.directory)

    edit_config(realm.mds.config, lease_ms=3000)
    realm.up("--servers", "4", "--ec", "2+1")
    realm.down()
    realm.up()
    assert read_config(realm.mds.config)["lease_ms"] == "3000"
    assert [(node["state"], node["storagesets"]) for node in realm.json("node", "list")] == \
        [("up", ["default"])] * 3 + [("up", [])]


def test_a_foreign_directory_is_left_alone(make_realm):
    realm = make_realm(start=False)
    realm.directory.mkdir()
    (realm.directory / "config").write_text("someone else's")
    assert "holds files" in realm.refuses("local", "up", realm.directory)
    assert "Not a directory" in realm.refuses("local", "up", realm.directory / "config")
    assert [path.name for path in realm.directory.iterdir()] == ["config"]


@pytest.mark.parametrize("milestone", ["local-realm", "mds-0/authority", "mds-0/log",
                                       "server-0/credential", "server-1/log", "keys", "client/log"])
def test_a_run_that_is_killed_is_resumed(make_realm, workspace, milestone):
    realm = make_realm(start=False)
    first = Child(workspace / "up.log", BIN / "bulkhead", "local", "up", realm.directory, *PAIR)
    while first.process.poll() is None and not (realm.directory / milestone).exists():
        time.sleep(0.0005)
    assert (realm.directory / milestone).exists(), first.log.read_text()
    first.process.kill()
    first.wait()
    realm.up(*PAIR)
    assert_whole(realm)


def test_concurrent_runs_make_one_realm(make_realm):
    realm = make_realm(start=False)
    with ThreadPoolExecutor() as pool:
        outputs = [job.result() for job in [pool.submit(realm.up, *PAIR) for _ in range(3)]]
    assert sum("Created" in output for output in outputs) == 1
    assert_whole(realm)


def test_pid_files_are_not_trusted(make_realm):
    realm, neighbour = make_realm(), make_realm(*PAIR)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        for command in ("up", "down"):
            wrong = [stranger.pid, neighbour.servers[1].pid, realm.servers[5].pid, "junk"]
            for server, pid in zip(realm.servers, wrong):
                server.kill()
                (server.home / "pid").write_text(f"{pid}\n")
            (realm.servers[4].home / "pid").unlink()
            realm.cli("local", command, realm.directory)
            if command == "up":
                assert_whole(realm)
        assert stranger.poll() is None
    assert not janitor.daemons(realm.directory)
    assert_whole(neighbour)


def check_a_zombie_is_not_running(realm, workspace):
    server = realm.servers[0]
    server.stop()
    child = Child(workspace / "own.log", BIN / "bulkhead-server", "--config", server.config)
    (server.home / "pid").write_text(f"{child.pid}\n")
    child.kill()
    realm.up()
    assert server.pid != child.pid
    assert_whole(realm)
    child.wait()


def check_a_frozen_daemon(realm):
    for daemon in (realm.mds, realm.client):
        daemon.freeze()
        assert f"kill -CONT {daemon.pid}" in realm.refuses("local", "up", realm.directory)
        daemon.thaw()
    for daemon in realm.daemons:
        daemon.freeze()
    realm.down()
    assert not janitor.daemons(realm.directory)


def test_up_and_down_know_what_is_running(realm, workspace):
    check_a_rerun_starts_only_what_is_not_running(realm)
    check_a_zombie_is_not_running(realm, workspace)
    check_a_frozen_daemon(realm)


def check_up_waits_for_an_unmounted_client_to_drain(realm):
    for turn in range(2):
        data = os.urandom(20 * MIB)
        (realm.mnt / f"file{turn}").write_bytes(data)
        succeeded(run("umount", realm.mnt))
        realm.up()
        assert (realm.mnt / f"file{turn}").read_bytes() == data


def check_down_refuses_a_busy_mount_and_loses_nothing(realm):
    before = pids(realm)
    with open(realm.mnt / "file", "wb", buffering=0) as file:
        file.write(b"before ")
        assert "busy" in realm.refuses("local", "down", realm.directory)
        file.write(b"after")
    assert pids(realm) == before
    realm.down()
    realm.up()
    assert (realm.mnt / "file").read_bytes() == b"before after"


def check_down_drains_every_client_even_if_the_daemons_died(realm):
    other = realm.mount()
    data = os.urandom(MIB)
    for root, name in ((realm.mnt, "own"), (other.path, "other")):
        (root / name).write_bytes(data)
    for daemon in (realm.mds, *realm.servers):
        daemon.kill()
    realm.down()
    assert other.wait() == 0
    assert not janitor.daemons(realm.directory)
    realm.up()
    assert (realm.mnt / "own").read_bytes() == (realm.mnt / "other").read_bytes() == data


def test_no_write_is_lost_at_an_unmount(realm):
    check_up_waits_for_an_unmounted_client_to_drain(realm)
    check_down_refuses_a_busy_mount_and_loses_nothing(realm)
    check_down_drains_every_client_even_if_the_daemons_died(realm)


def check_a_dead_mount_is_cleared(realm):
    write_synced(realm.mnt / "file", b"kept")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=realm.mnt):
        realm.client.kill()
        realm.up()
    assert (realm.mnt / "file").read_bytes() == b"kept"
    realm.client.kill()
    realm.down()
    assert not is_mounted(realm.mnt)


def check_a_deleted_volume_is_replaced_with_a_warning(realm):
    (realm.mnt / "old").touch()
    realm.unmount()
    realm.cli("volume", "delete", "demo/data", "--force")
    result = realm.run("local", "up", realm.directory)
    assert "Created" in succeeded(result) and "was deleted" in result.stderr
    assert not list(realm.mnt.iterdir())


def test_a_wiped_server_comes_back_empty(small_realm):
    realm = small_realm
    data = os.urandom(5 * MIB)
    write_synced(realm.mnt / "file", data)
    realm.servers[0].kill()
    shutil.rmtree(realm.servers[0].data)
    realm.remount()
    assert (realm.mnt / "file").read_bytes() == data
    realm.cli("status", "--wait")
    assert list(realm.servers[0].data.rglob("*.pack"))
    assert_whole(realm)


def check_a_wiped_mds_is_not_replaced(realm):
    realm.down()
    shutil.rmtree(realm.mds.data)
    assert "put it back" in realm.refuses("local", "up", realm.directory)
    assert not janitor.daemons(realm.directory)


def test_a_deleted_volume_a_dead_mount_and_a_wiped_mds(realm):
    check_a_deleted_volume_is_replaced_with_a_warning(realm)
    check_a_dead_mount_is_cleared(realm)
    check_a_wiped_mds_is_not_replaced(realm)
