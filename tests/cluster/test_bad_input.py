"""Malformed messages, ports that are taken, and formats from a later version."""

import random
import socket
import struct

import pytest

import control
from harness import BIN, MIB, edit_config, read_config, refused, run, write_synced

WIRE_MAGIC = b"BKHD"
WIRE_REQUEST_BYTES = 176
WIRE_UNIT_COUNT_OFFSET = 84


@pytest.fixture
def realm(make_realm):
    return make_realm("--servers", "2", "--ec", "1+1")


def assert_unharmed(realm, pids):
    data = random.randbytes(2 * MIB)
    write_synced(realm.mnt / "after", data)
    assert (realm.mount().path / "after").read_bytes() == data
    assert [daemon.pid for daemon in realm.daemons if daemon.running()] == pids
    assert realm.json("status")["protected"]


def check_malformed_messages_to_the_mds(realm):
    pids = [daemon.pid for daemon in realm.daemons]
    noise = random.Random(1).randbytes(MIB)
    for data in (noise, b"GET / HTTP/1.1\r\n\r\n", control.frame(b"")):
        control.send_until_closed(control.connect(realm.mds), data)
    for data in (noise, control.frame(b"\xff" * 64), control.frame(noise),
                 control.frame(b"", length=4 * MIB + 1), control.frame(noise, length=2**32 - 1)):
        control.send_until_closed(control.connect_as_admin(realm), data)
    newer = control.frame(b"\x08\x01", version=2)
    assert b"upgrade" in control.send_until_closed(control.connect_as_admin(realm), newer)

    with control.connect(realm.mds), control.connect_as_admin(realm) as stalled:
        stalled.sendall(control.frame(b"half", length=100))
        assert_unharmed(realm, pids)


def check_malformed_messages_to_a_server(realm):
    def request(version=1, op=2, unit_count=1):
        header = bytearray(WIRE_REQUEST_BYTES)
        struct.pack_into("<4sHBBQ", header, 0, WIRE_MAGIC, version, op, 0, 1)
        struct.pack_into("<I", header, WIRE_UNIT_COUNT_OFFSET, unit_count)
        return bytes(header)

    pids = [daemon.pid for daemon in realm.daemons]
    noise = random.Random(2).randbytes(2 * MIB)
    server = realm.servers[0]
    for data in (noise, request(unit_count=2**32 - 1), request(version=2), request(op=9),
                 request() + noise):
        control.send_until_closed(control.connect(server), data)
    assert not list(server.data.rglob("*.pack"))

    with control.connect(server), control.connect(server) as stalled:
        stalled.sendall(request()[:100])
        assert_unharmed(realm, pids)


def test_malformed_messages(realm):
    check_malformed_messages_to_a_server(realm)
    check_malformed_messages_to_the_mds(realm)


def check_a_port_in_use(realm, name, program):
    realm.down()
    config = realm.directory / name / "config"
    address = read_config(config)["listen"]
    with socket.create_server(("127.0.0.1", int(address.split(":")[1]))):
        assert "in use" in refused(run(BIN / f"bulkhead-{program}", "--config", config))
        line = realm.refuses("local", "up", realm.directory)
        assert f"{address} is in use" in line and str(config) in line


def check_a_daemons_config_with_an_unknown_key(realm):
    realm.down()
    for daemon in (realm.mds, realm.servers[1]):
        good = daemon.config.read_text()
        edit_config(daemon.config, colour="blue")
        line = realm.refuses("local", "up", realm.directory)
        assert str(daemon.config) in line and "unknown key 'colour'" in line
        daemon.config.write_text(good)


def check_a_newer_format_is_refused_and_left_alone(realm, name, magic):
    realm.down()
    files = [path for path in (realm.directory / name / "data").rglob("*") if path.is_file()]
    originals = {path: data for path in files if (data := path.read_bytes()).startswith(magic)}
    assert originals
    for path, data in originals.items():
        newer = magic + struct.pack("<I", 99) + data[len(magic) + 4:]
        path.write_bytes(newer)
        line = realm.refuses("local", "up", realm.directory)
        assert "version 99" in line and "upgrade" in line
        assert path.read_bytes() == newer
        path.write_bytes(data)


def test_daemons_that_cannot_start_do_no_harm(realm):
    write_synced(realm.mnt / "file", b"kept")
    check_a_port_in_use(realm, "mds-0", "mds")
    check_a_port_in_use(realm, "server-1", "server")
    check_a_daemons_config_with_an_unknown_key(realm)
    check_a_newer_format_is_refused_and_left_alone(realm, "mds-0", b"BHMDSLOG")
    check_a_newer_format_is_refused_and_left_alone(realm, "server-1", b"BKHT")
    realm.up()
    assert (realm.mnt / "file").read_bytes() == b"kept"
    write_synced(realm.mnt / "file", b"works")


def test_a_newer_local_realm_is_refused(make_realm):
    realm = make_realm(start=False)
    realm.directory.mkdir()
    (realm.directory / "local-realm").write_text("version = 2\nracks = 3\n")
    assert "upgrade" in realm.refuses("local", "up", realm.directory)
    assert len(list(realm.directory.iterdir())) == 1
