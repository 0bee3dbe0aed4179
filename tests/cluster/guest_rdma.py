"""Realms on Soft-RoCE. `tools/test rdma` runs this in the guest of tests/vm/with-rdma.

Emulation makes a realm slow to start, so each test takes its realm through several scenes.
"""

import contextlib
import itertools
import json
import re
from pathlib import Path

import pytest

import library_rdma
import test_throttling
from harness import (BIN, KIB, MIB, SMALL, edit_config, read_config, refused, run, succeeded,
                     wait_until, write_synced)
from libbulkhead import run_scene
from library_data import config_with
from test_durability import check, content
from test_repair import wipe

RAILS = "10.9.0.1", "10.9.1.1"
PACKET_BYTES = 4 * KIB
FEW_LOCKED = "setpriv", "--bounding-set=-ipc_lock", "prlimit", "--memlock=65536"


def rdma_packets(rail):
    return int(Path(f"/sys/class/infiniband/rxe{rail}/ports/1/hw_counters/rcvd_pkts").read_text())


def tcp_bytes():
    """Soft-RoCE hands its own packets straight back to itself, so only TCP crosses loopback."""
    return int(Path("/sys/class/net/lo/statistics/rx_bytes").read_text())


@contextlib.contextmanager
def moving(payload_bytes, over, rails=(0,)):
    """Asserts which way the payload goes while the block runs."""
    packets_before, tcp_before = [rdma_packets(rail) for rail in (0, 1)], tcp_bytes()
    yield
    carried = [(rdma_packets(rail) - packets_before[rail]) * PACKET_BYTES for rail in (0, 1)]
    if over == "tcp":
        assert tcp_bytes() - tcp_before >= payload_bytes > 4 * sum(carried)
    else:
        assert sum(carried) >= payload_bytes > 4 * (tcp_bytes() - tcp_before)
        assert [rail for rail in (0, 1) if carried[rail] > payload_bytes / 16] == list(rails)


def store(root, name, size=4 * MIB):
    write_synced(root / name, data := content(name, size))
    return {name: data}


def total(files):
    return sum(map(len, files.values()))


def connections(realm, transport):
    return sum(node[f"{transport}_connections"] for node in realm.json("node", "list"))


def test_a_realm_on_rdma(make_realm):
    realm = make_realm("--transport", "rdma")
    servers = realm.servers
    assert {read_config(server.config)["rdma_listen"].split(":")[0]
            for server in servers} == {RAILS[0]}

    with moving(8 * MIB * 3 // 2, "rdma"):
        files = store(realm.mnt, "large", 8 * MIB + 1)
        for size in 1, 70 * KIB:
            files |= store(realm.mnt, f"small-{size}", size)
    assert "shards move over RDMA" in realm.client.log.read_text()
    wait_until(lambda: connections(realm, "rdma") >= len(servers))
    assert re.search(r"^Transport: .*RDMA", realm.cli("status"), re.M)
    cold = realm.mount()
    with moving(total(files), "rdma"):
        check(cold.path, files)
    findings = realm.json("doctor")
    assert {finding["result"] for finding in findings if finding["check"] != "cpu"} == {"ok"}
    assert "6 of 6 addresses of storage nodes answer over RDMA" in json.dumps(findings)

    plain = realm.mount(config=config_with(realm, "plain", transport="tcp"))
    with moving(total(files), "tcp"):
        check(plain.path, files)
        files |= store(plain.path, "over-tcp", MIB)
    assert plain.unmount() == 0
    run_scene(library_rdma.reads_writes_and_forks, realm)

    servers[0].freeze()
    files |= store(realm.mnt, "around-frozen")
    check(cold.path, files)
    servers[0].thaw()

    for server in servers[:2]:
        server.kill()
    files |= store(realm.mnt, "around-dead")
    with moving(total(files), "rdma"):
        check(realm.mount().path, files)

    # Each shard is decoded from at least one other, and the large file's from four.
    with moving(8 * MIB, "rdma"):
        wipe(realm, servers[2])
        realm.cli("status", "--wait")
    for server in servers[3:5]:
        server.kill()
    check(realm.mount().path, files)


@contextlib.contextmanager
def rail_down(rail):
    succeeded(run("ip", "link", "set", f"rail{rail}", "down"))
    succeeded(run("ip", "address", "flush", f"rail{rail}"))
    try:
        yield
    finally:
        succeeded(run("ip", "address", "add", f"{RAILS[rail]}/24", "dev", f"rail{rail}"))
        succeeded(run("ip", "link", "set", f"rail{rail}", "up"))


@pytest.mark.soak
def test_links_that_go_down_and_return(make_realm):
    realm = make_realm("--servers", "3", "--ec", "2+1")
    realm.down()
    for server in realm.servers:
        port = server.address.split(":")[1]
        edit_config(server.config, rdma_listen=", ".join(f"{rail}:{port}" for rail in RAILS),
                    rdma_traffic_class=106)
    edit_config(realm.config, rdma_traffic_class=106)
    realm.up()
    names = map(str, itertools.count())
    files = {}

    def log():
        return realm.client.log.read_text()

    def nodes_in_log(pattern):
        return len(set(re.findall(pattern, log())))

    def write_until(condition, root=realm.mnt):
        wait_until(lambda: files.update(store(root, next(names), 64 * KIB)) or condition())

    before = [rdma_packets(rail) for rail in (0, 1)]
    files |= store(realm.mnt, "first")
    idler, busier = sorted((0, 1), key=lambda rail: rdma_packets(rail) - before[rail])
    with rail_down(busier):
        write_until(lambda: "another RDMA link meanwhile" in log())
        with moving(6 * MIB, "rdma", rails=[idler]):
            files |= store(realm.mnt, "other-rail")
        assert f"at {RAILS[busier]}:" in realm.cli("doctor")
        with rail_down(idler):
            write_until(lambda: nodes_in_log("RDMA to .*node (.) .*over TCP meanwhile") == 3)
            with moving(6 * MIB, "tcp"):
                files |= store(realm.mnt, "no-rail")
            late = realm.mount()
            check(late.path, files)
            assert "though storage nodes offer RDMA: no RDMA device" in late.log.read_text()
    write_until(lambda: nodes_in_log("over RDMA again to storage node (.)") == 3)
    write_until(lambda: "info: shards move over RDMA" in late.log.read_text(), late.path)
    assert late.unmount() == 0
    before = rdma_packets(0) + rdma_packets(1)
    files |= store(realm.mnt, "both-rails")
    assert (rdma_packets(0) + rdma_packets(1) - before) * PACKET_BYTES >= 6 * MIB
    check(realm.mount().path, files)

    # With too little locked memory, auto says why it uses TCP, and rdma refuses.
    path = realm.directory / "limited"
    path.mkdir()
    mount = BIN / "bulkhead", "mount", "demo/data", path, "--config"
    insisting = config_with(realm, "insisting", transport="rdma")
    assert "ulimit -l" in refused(run(*FEW_LOCKED, *mount, insisting))
    assert "ulimit -l" in refused(run(*FEW_LOCKED, BIN / "bulkhead", "doctor", "--config",
                                      insisting))
    succeeded(run(*FEW_LOCKED, *mount, realm.config))
    with moving(total(files), "tcp"):
        check(path, files)
    said, = realm.directory.glob("logs/*.log")
    assert re.search("over TCP, though storage nodes offer RDMA: .*ulimit -l", said.read_text())

    server = realm.servers[0]
    server.stop()
    command = BIN / "bulkhead-server", "--config", server.config
    edit_config(server.config, transport="rdma")
    assert "ulimit -l" in refused(run(*FEW_LOCKED, *command))
    edit_config(server.config, rdma_listen="127.0.0.1:7401")
    assert "127.0.0.1:7401 is on no RDMA device" in refused(run(*command))
    edit_config(server.config, rdma_listen=read_config(realm.servers[1].config)["rdma_listen"])
    assert "the port is in use" in refused(run(*command))


@pytest.mark.soak
def test_a_low_cap(make_realm):
    realm = make_realm(*SMALL, "--transport", "rdma")
    test_throttling.requests_outwait_every_timeout(realm, realm.mnt, realm.mount().path)
    test_throttling.assert_blames_no_node(realm.metrics("client"))
    assert connections(realm, "tcp") == 0
