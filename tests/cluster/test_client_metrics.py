"""A mount's /metrics, and the addresses that `local up` gives out."""

import errno
import json
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import METRICS_PORTS, MIB, Mount, edit_config, is_mounted, wait_until, write_synced
from scraping import scrape
from syscalls import outcome

ODD_NAME = "=a \"b\" \\n\n<script>'c'} 1"
ADDRESS = "system.bulkhead.metrics"
FILE_MIB = 8


def value(page, name, **labels):
    return page.value(f"bulkhead_client_{name}", **labels)


def total(page, name, **labels):
    return page.sum(f"bulkhead_client_{name}", **labels)


def occupy(address):
    host, port = address.split(":")
    return socket.create_server((host, int(port)))


def check_a_known_workload(realm, writer):
    fd = os.open(writer.path / "file", os.O_CREAT | os.O_WRONLY)
    for _ in range(4 * FILE_MIB):
        os.write(fd, bytes(MIB // 4))
    os.fsync(fd)
    os.close(fd)
    page = writer.metrics()
    assert {(sample.labels["tenant"], sample.labels["volume"], sample.labels["mount"])
            for sample in page if sample.name.startswith("bulkhead_client_")} == \
        {("demo", "data", str(writer.path))}
    assert value(page, "bytes_total", op="write") == FILE_MIB * MIB
    assert [value(page, "calls_total", op=op) for op in ("read", "write", "fsync")] == \
        [0, 4 * FILE_MIB, 1]
    assert value(page, "call_duration_seconds_bucket", op="write", le="+Inf") == 4 * FILE_MIB
    assert value(page, "dirty_bytes") == total(page, "calls_in_flight") == 0
    # One program's calls never overlap.
    assert value(page, "stalled_seconds_total") == \
        pytest.approx(total(page, "io_wait_seconds_total"), abs=0.001)

    reader = realm.mount()
    with open(os.open(reader.path / "file", os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file:
        while file.read(MIB // 4):
            pass
    assert outcome(os.stat, reader.path / "absent") == os.strerror(errno.ENOENT)
    os.statvfs(reader.path)
    page = reader.metrics()
    assert value(page, "bytes_total", op="read") == FILE_MIB * MIB
    assert total(page, "read_source_bytes_total") == FILE_MIB * MIB
    assert value(page, "read_source_bytes_total", source="read_ahead") > 0
    assert value(page, "cache_hits_total", cache="data") + \
        value(page, "cache_misses_total", cache="data") == 4 * FILE_MIB
    for cache in ("names", "attributes", "extents"):
        assert value(page, "cache_hits_total", cache=cache) > 0
    assert value(page, "cache_misses_total", cache="names") > 0
    assert total(page, "errors_total") == 0
    assert value(page, "used_bytes") == FILE_MIB * MIB
    assert 0 < value(page, "free_bytes") <= value(page, "capacity_bytes")
    assert {int(sample.labels["node_id"]): sample.value
            for sample in page.select("bulkhead_client_node_up")} == \
        {node["id"]: 1 for node in realm.json("node", "list")}
    assert value(writer.metrics(), "recalls_total") > 0


def check_a_scrape_while_all_else_is_frozen(realm, mount):
    frozen = [*realm.servers, realm.mds]
    files = [open(mount.path / name, "wb", buffering=0) for name in "ab"]
    files[0].write(b"granted")
    os.fsync(files[0].fileno())
    with ThreadPoolExecutor() as pool, files[0], files[1]:
        try:
            for server in realm.servers:
                server.freeze()
            for file in files:
                file.write(b"12345")
            jobs = [pool.submit(os.fsync, file.fileno()) for file in files]
            wait_until(lambda: value(mount.metrics(), "calls_in_flight", op="fsync") == 2)
            realm.mds.freeze()
            began = time.monotonic()
            first = mount.metrics()
            between = time.monotonic()
            wait_until(lambda: not value(mount.metrics(), "mds_up"))
            least = time.monotonic() - between
            second = mount.metrics()
            most = time.monotonic() - began
        finally:
            for daemon in frozen:
                daemon.thaw()
        for job in jobs:
            job.result()
    assert value(first, "dirty_bytes") == 10
    stalled = value(second, "stalled_seconds_total") - value(first, "stalled_seconds_total")
    assert least - 0.001 <= stalled <= most + 0.001
    page = mount.metrics()
    assert value(page, "io_wait_seconds_total", op="fsync") >= 2 * least
    assert value(page, "mds_up") == 1


def check_an_error(realm, mount):
    realm.cli("volume", "set", "demo/data", "--quota", f"{FILE_MIB + 1}M")
    os.statvfs(mount.path)
    assert value(mount.metrics(), "quota_bytes") == (FILE_MIB + 1) * MIB
    full = os.strerror(errno.EDQUOT)
    wait_until(lambda: outcome(write_synced, mount.path / "big", bytes(2 * MIB)) == full)
    assert total(mount.metrics(), "errors_total", error="EDQUOT") > 0


def test_a_mount_counts_what_programs_do(make_realm, workspace):
    realm = make_realm("--servers", "2", "--ec", "1+1")
    mount = Mount(realm.config, "demo/data", workspace / ODD_NAME, "--metrics", METRICS_PORTS)
    check_a_known_workload(realm, mount)
    check_a_scrape_while_all_else_is_frozen(realm, mount)
    check_an_error(realm, mount)


def check_mounts_share_a_range(realm, workspace):
    first, second = "127.0.0.1:7000", "127.0.0.1:7001"
    edit_config(realm.config, metrics_listen="127.0.0.1:7000-7001")
    paths = [workspace / name for name in "abc"]
    for path in paths:
        path.mkdir()
    for path, address in zip(paths, (first, second)):
        assert f"http://{address}/metrics" in realm.cli("mount", "demo/data", path)
        assert os.getxattr(path, ADDRESS).decode() == address
        assert value(scrape(address), "info", mount=str(path)) == 1

    assert "in use" in realm.refuses("mount", "--metrics", first, "demo/data", paths[2])
    assert "HOST:FIRST-LAST" in realm.refuses("mount", "--metrics", "7000", "demo/data", paths[2])
    assert not is_mounted(paths[2])
    crowded = realm.run("mount", "demo/data", paths[2])
    assert crowded.returncode == 0 and "serves no metrics" in crowded.stderr
    write_synced(paths[2] / "file", b"works")
    assert outcome(os.getxattr, paths[2], ADDRESS) == os.strerror(errno.ENODATA)


def listed(realm):
    groups = json.loads((realm.directory / "metrics.json").read_text())
    for group in groups:
        program = group["labels"]["job"].removeprefix("bulkhead-")
        assert scrape(*group["targets"]).value("bulkhead_build_info", program=program) == 1
    return {group["labels"]["daemon"]: group["targets"][0] for group in groups}


def test_daemons_and_mounts_get_ports_of_their_own(make_realm, workspace):
    realm = make_realm(start=False)
    said = realm.up("--servers", "2", "--ec", "1+1")
    assert f"portal is at https://{realm.mds.address}/\n" in said
    before = listed(realm)
    assert before == {daemon.name: daemon.metrics_address for daemon in realm.daemons}
    check_mounts_share_a_range(realm, workspace)

    # One port is taken, one daemon has never had any, and the others keep theirs.
    realm.down()
    config = realm.servers[0].config
    config.write_text(config.read_text().replace("metrics_listen", "# metrics_listen"))
    with occupy(before["mds-0"]):
        realm.up()
    after = listed(realm)
    assert after.keys() == before.keys() and after["mds-0"] != before["mds-0"]
    assert (after["server-1"], after["client"]) == (before["server-1"], before["client"])
