"""`bulkhead doctor`, and the choice of transport where RDMA cannot be had."""

import json
import os
from pathlib import Path

from harness import (BIN, MIB, bulkhead, edit_config, refused, run, succeeded, wait_until,
                     write_synced)
from library_data import config_with


def findings(result, check):
    return [(each["result"], each["detail"]) for each in json.loads(result.stdout)
            if each["check"] == check]


def with_clock(offset):
    """An environment whose wall clock is wrong. The sanitizer would want to be loaded first."""
    library, = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    return {**os.environ, "LD_PRELOAD": str(library), "FAKETIME": offset,
            "DONT_FAKE_MONOTONIC": "1", "ASAN_OPTIONS": "verify_asan_link_order=0"}


def test_a_host_without_a_realm(tmp_path):
    bare = {**os.environ, "BULKHEAD_CONFIG": ""}
    result = bulkhead("doctor", "--json", env=bare)
    assert result.returncode == 0
    assert [findings(result, check)[0][0] for check in ("fuse", "io_uring", "rdma", "config")] == [
        "ok", "ok", "warning", "warning"]
    assert len(findings(result, "cpu")) == 1
    assert "DETAIL" in succeeded(bulkhead("doctor", env=bare))
    assert "check the path" in refused(bulkhead("doctor", "--config", tmp_path / "none"))


def test_a_realm_in_and_out_of_order(small_realm):
    realm = small_realm
    result = realm.run("doctor", "--json")
    assert result.returncode == 0
    assert ("ok", "3 of 3 addresses of storage nodes answer over TCP") in findings(result, "reach")
    assert [verdict for verdict, _ in findings(result, "clock")] == ["ok"]

    command = "doctor", "--json", "--config", realm.config
    (verdict, detail), = findings(bulkhead(*command, env=with_clock("+30s")), "clock")
    assert verdict == "warning" and "ahead of the MDS's" in detail
    assert "NTP" in refused(bulkhead(*command, env=with_clock("+600s")))

    realm.cli("volume", "credential", "demo/data", "--out", realm.directory / "mounter.pem")
    mounter = config_with(realm, "mounter", credential="mounter.pem")
    assert "bulkhead doctor TENANT/VOLUME" in refused(bulkhead("doctor", "--config", mounter))
    assert "3 of 3" in succeeded(bulkhead("doctor", "demo/data", "--config", mounter))

    realm.servers[1].kill()
    line = realm.refuses("doctor")
    assert f"server-1 at {realm.servers[1].address} is out of reach over TCP" in line
    assert "2 of 3" in realm.run("doctor").stdout
    realm.mds.kill()
    assert realm.mds.address in realm.refuses("doctor")


def test_rdma_is_refused_and_auto_uses_tcp(make_realm, workspace):
    """The tests' network namespace has no address on an RDMA device, whatever the host has."""
    line = refused(bulkhead("local", "up", workspace / "never", "--transport", "rdma"))
    assert "no RDMA device" in line and not (workspace / "never").exists()

    realm = make_realm("--servers", "2", "--ec", "1+1")
    write_synced(realm.mnt / "file", bytes(MIB))
    assert "shards move over TCP" in realm.client.log.read_text()
    wait_until(lambda: all(node["tcp_connections"] for node in realm.json("node", "list")))
    assert not any(node["rdma_connections"] for node in realm.json("node", "list"))
    assert "Transport: TCP" in realm.cli("status")

    for spelling, cause in ("RDMA", "no RDMA device"), ("udp", "auto, rdma, tcp"):
        config = config_with(realm, "other", transport=spelling)
        assert cause in refused(bulkhead("mount", "demo/data", workspace, "--config", config))
        assert cause in refused(bulkhead("doctor", "demo/data", "--config", config))

    server = realm.servers[0]
    server.stop()
    command = BIN / "bulkhead-server", "--config", server.config
    edit_config(server.config, transport="rdma")
    assert "no RDMA device" in refused(run(*command))
    edit_config(server.config, transport="auto", rdma_listen="192.0.2.1")
    assert "HOST:PORT" in refused(run(*command))
    edit_config(server.config, rdma_listen=server.address)
    realm.up()
    assert "warning: serving over TCP only" in server.log.read_text()
