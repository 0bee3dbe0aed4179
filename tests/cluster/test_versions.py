"""Mixed realms. Today's release speaks protocol version 1, `next` 1 to 2, and `far` 2 to 3."""

import errno
import json
import os

import control
import pytest
from harness import (BIN, KIB, SMALL, Child, bulkhead, edit_config, is_mounted, refused, run,
                     succeeded, wait_until, write_synced)

LATER = BIN.parent / "tests"
# Field numbers.
ID, ADMIN, REPLICATE, STORE_KEY, EVICT_CLIENT, ERROR = 1, 2, 8, 17, 35, 2
UNKNOWN = 1000


def today():
    return succeeded(bulkhead("--version")).split()[1]


def start(realm, daemon, release):
    """Stops the daemon, and runs that release's program in its place."""
    if daemon.running():
        daemon.stop()
    program = "bulkhead-" + daemon.name.split("-")[0]
    child = Child(daemon.log, LATER / release / program, "--config", daemon.config)
    (daemon.home / "pid").write_text(f"{child.pid}\n")
    return child


def client_command(realm, release, path):
    path.mkdir(exist_ok=True)
    return LATER / release / "bulkhead-client", "--config", realm.config, "demo/data", path


def mount(realm, release):
    path = realm.directory.with_name(release)
    child = Child(path.with_suffix(".log"), *client_command(realm, release, path))
    child.wait_until(lambda: is_mounted(path))
    return path, child


def releases(realm, noun):
    """None are listed while the MDS is starting."""
    listed = realm.run(noun, "list", "--json").stdout or "[]"
    return sorted(row["release"] or "" for row in json.loads(listed))


def answers(connection, request):
    """The errno of the reply, which follows an id of one byte."""
    connection.sendall(control.frame(control.message({ID: 1, **request})))
    reply = control.read_frame(connection)[control.FRAME_HEADER.size + 2:]
    return reply[1] if reply[0] == ERROR << 3 else 0


def test_a_realm_is_upgraded_and_taken_back_under_a_mount(small_realm):
    realm, ours, data = small_realm, today(), os.urandom(200 * KIB)
    write_synced(realm.mnt / "before", data)
    assert "speaks protocol versions 1 to 1, and this program speaks 2 to 3: upgrade the MDS at" \
        in refused(run(*client_command(realm, "far", realm.directory.with_name("far"))))
    wait_until(lambda: "the caller speaks 2 to 3: upgrade the MDS" in realm.mds.log.read_text())

    start(realm, realm.mds, "next")
    start(realm, realm.servers[0], "next")
    wait_until(lambda: releases(realm, "node") == [ours, ours, "next"])
    assert releases(realm, "mds") == ["next"]
    path, client = mount(realm, "next")  # has links of both versions
    assert (path / "before").read_bytes() == data
    write_synced(path / "after", data[::-1])
    assert releases(realm, "client") == [ours, "next"]
    for noun in "node", "mds", "client":
        assert "RELEASE" in (table := realm.cli(noun, "list")) and "next" in table
    client.stop()

    edit_config(realm.config, read_timeout_sec=1)
    path, client = mount(realm, "far")  # the MDS will do, but only one node of three
    with pytest.raises(OSError):
        (path / "before").read_bytes()
    assert "1 to 1, and this program speaks 2 to 3: upgrade the node" in client.log.read_text()
    client.stop()

    realm.mds.stop()
    realm.servers[0].stop()
    realm.up()
    assert releases(realm, "node") == [ours] * 3
    assert (realm.mnt / "after").read_bytes() == data[::-1]

    # A peer with no greeting speaks version 1. What the MDS does not know costs it no connection.
    with control.connect_as_admin(realm) as connection:
        assert answers(connection, {UNKNOWN: b""}) == errno.EOPNOTSUPP
        assert answers(connection, {ADMIN: control.message({1: UNKNOWN})}) == errno.EOPNOTSUPP
        assert answers(connection, {ADMIN: control.message({UNKNOWN: 1})}) == errno.EOPNOTSUPP
        assert answers(connection, {ADMIN: b""}) == 0
        for order in STORE_KEY, EVICT_CLIENT:
            assert answers(connection, {order: control.message({UNKNOWN: 1})}) == errno.EOPNOTSUPP
            assert answers(connection, {order: b""}) == errno.ENOTCONN  # it has no volume
    with control.connect_as_mds(realm) as connection:
        assert answers(connection, {REPLICATE: control.message({UNKNOWN: 1})}) == errno.EOPNOTSUPP
        assert answers(connection, {REPLICATE: b""}) == errno.ENOSYS  # it runs alone


@pytest.mark.soak
def test_those_that_are_too_old_for_an_mds_are_told(small_realm):
    realm = small_realm
    realm.unmount()
    start(realm, realm.mds, "far")
    wait_until(lambda: releases(realm, "mds") == ["far"])
    said = "speaks protocol versions 2 to 3, and this program speaks 1 to 1: upgrade this program"
    assert said in realm.refuses("mount", "demo/data", realm.mnt)
    wait_until(lambda: said in realm.servers[0].log.read_text())
    assert b"1 to 1: upgrade the caller" in control.send_until_closed(
        control.connect_as_admin(realm), b"")


@pytest.mark.soak
def test_three_mds_are_upgraded_in_turn_but_cannot_skip_ahead(make_realm):
    realm = make_realm(*SMALL, "--mds", "3")
    first, *others = realm.all_mds
    realm.cli("mds", "handover", first.address)
    start(realm, first, "far")
    wait_until(lambda: f"2 to 3: upgrade the MDS at {others[0].address}" in first.log.read_text())
    write_synced(realm.mnt / "without-it", b"x")

    for done, mds in enumerate(realm.all_mds, 1):
        if mds.name != first.name:
            realm.cli("mds", "handover", mds.address)
        start(realm, mds, "next")
        wait_until(lambda: releases(realm, "mds") == [today()] * (3 - done) + ["next"] * done)
        realm.cli("mds", "resume", mds.address)
        realm.cli("status", "--wait")
        write_synced(realm.mnt / mds.name, mds.name.encode())
    other = realm.mount()
    assert [(other.path / mds.name).read_text() for mds in realm.all_mds] == [
        mds.name for mds in realm.all_mds]
