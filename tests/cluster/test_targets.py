"""Storage servers whose drives rot, are not mounted, or are replaced."""

import os
import shutil

import pytest

from harness import BIN, KIB, MIB, Child, refused, run, wait_until, write_synced

UNIT = 4 * KIB
CURE = "mount the drive or, if it was replaced, start the server once with --replace-targets"


@pytest.fixture
def realm(small_realm):
    return small_realm


def start(workspace, server, *options):
    """Runs a server as an administrator would, without `local up`'s flag."""
    log = workspace / f"own-{len(list(workspace.glob('own-*')))}.log"
    child = Child(log, BIN / "bulkhead-server", "--config", server.config, *options)
    child.wait_until(lambda: "serving" in log.read_text())
    return child


def stop(child):
    child.stop()
    assert child.wait() == 0


def test_a_rebuild_keeps_shards_with_rotten_units(realm):
    data = os.urandom(2 * MIB)
    write_synced(realm.mnt / "checkpoint", data)
    realm.down()
    for number, server in enumerate(realm.servers):
        pack = max(server.data.rglob("*.pack"), key=lambda path: path.stat().st_blocks)
        with open(pack, "r+b") as file:
            offset = (1 + number) * UNIT
            os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, offset)[0] ^ 1]), offset)
        shutil.rmtree(server.data / "index")
    realm.up()
    assert (realm.mnt / "checkpoint").read_bytes() == data
    assert not list(realm.directory.rglob("*.damaged"))
    assert all("kept 1 shards with bad units" in server.log.read_text() for server in realm.servers)


@pytest.mark.parametrize("mount_point_exists", [False, True])
def test_an_unmounted_drive_is_not_formatted(realm, workspace, mount_point_exists):
    server = realm.servers[0]
    server.stop()
    drive = server.data.rename(server.home / "drive")
    if mount_point_exists:
        server.data.mkdir()
    line = refused(run(BIN / "bulkhead-server", "--config", server.config))
    assert str(server.data) in line and CURE in line
    assert server.data.exists() == mount_point_exists and not list(server.data.glob("*"))
    assert len(realm.json("node", "show", server.name)["targets"]) == 1

    drive.rename(server.data)
    child = start(workspace, server)
    assert realm.json("status", "--wait")["protected"]
    stop(child)


def test_a_server_goes_on_without_one_drive_until_it_is_replaced(realm, workspace):
    def targets_up():
        return realm.json("node", "show", server.name)["targets_up"]

    server = realm.servers[0]
    server.stop()
    server.config.write_text(server.config.read_text() + "target = second\ntarget = third\n")
    child = start(workspace, server)
    assert targets_up() == 3
    data = os.urandom(16 * MIB)
    write_synced(realm.mnt / "before", data)
    stop(child)

    shutil.rmtree(server.home / "second")
    for _ in range(2):
        child = start(workspace, server)
        assert targets_up() == 2 and child.log.read_text().count(CURE) == 1
        write_synced(realm.mnt / "without", data)
        assert not (server.home / "second").exists()
        stop(child)

    for options in (["--replace-targets"], []):
        child = start(workspace, server, *options)
        assert targets_up() == 3 and CURE not in child.log.read_text()
        stop(child)
    realm.remount()
    assert (realm.mnt / "before").read_bytes() == (realm.mnt / "without").read_bytes() == data


def test_nothing_is_formatted_while_the_mds_is_away(realm, workspace):
    server = realm.servers[0]
    realm.down()
    shutil.rmtree(server.data)
    child = Child(workspace / "own.log", BIN / "bulkhead-server", "--config", server.config)
    child.wait_until(lambda: "waiting for the MDS" in child.log.read_text())
    stop(child)
    assert not server.data.exists()


def test_a_drive_with_data_is_refused_on_another_node(realm, workspace):
    data = os.urandom(4 * MIB)
    write_synced(realm.mnt / "file", data)
    owner, other = realm.servers[:2]
    owner.stop()
    other.stop()
    config = other.config.read_text()
    other.config.write_text(f"{config}target = {owner.data}\n")
    child = Child(workspace / "own.log", BIN / "bulkhead-server", "--config", other.config)
    wait_until(lambda: f"holds data of node {owner.name}" in child.log.read_text())
    if child.process.poll() is None:
        child.stop()
    child.wait()
    other.config.write_text(config)
    realm.up()
    realm.servers[2].kill()
    assert (realm.mount().path / "file").read_bytes() == data
