"""Hourly records of usage. Only the MDS's clock is moved, so the nodes' always disagree with it."""

import csv
import datetime
import io
import mmap
import os
import shutil
import time
from pathlib import Path

import pytest

from harness import BIN, MIB, bulkhead, fsync_path, run, succeeded, wait_until, write_synced
from rest import Refused, Rest

PAIR = ("--servers", "2", "--ec", "1+1")
FILE_BYTES = 4 * MIB
NAMES = 1000
UNIT = 4096
READS = 500
WRITES = 100


class Clock:
    """That of every MDS. Its hours count from one that has not begun yet."""

    def __init__(self, realm):
        self.realm = realm
        self.file = realm.directory / "faketime"
        self.first = int(time.time()) // 3600 + 2
        for mds in realm.all_mds:
            mds.stop()
        self.set(0)
        self.start_mds()

    def set(self, hour):
        """To ten past, when the hour before is due to be final."""
        ahead = (self.first + hour) * 3600 + 600 - int(time.time())
        self.file.with_suffix(".new").write_text(f"+{ahead}\n")
        self.file.with_suffix(".new").rename(self.file)

    def environment(self):
        library, = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
        return {**os.environ, "LD_PRELOAD": str(library), "FAKETIME_TIMESTAMP_FILE": str(self.file),
                "FAKETIME_CACHE_DURATION": "1", "DONT_FAKE_MONOTONIC": "1",
                "ASAN_OPTIONS": "verify_asan_link_order=0"}

    def start_mds(self):
        return bulkhead("local", "up", self.realm.directory, env=self.environment())

    def text(self, hour):
        start = datetime.datetime.fromtimestamp((self.first + hour) * 3600, datetime.timezone.utc)
        return start.strftime("%Y-%m-%dT%H:%M:%SZ")

    def records(self, **query):
        return Rest.of(self.realm).all("/v1/usage", "records", since=self.text(0), **query)

    def await_final(self, hour):
        wait_until(lambda: self.realm.json("usage", "--final", "--since", self.text(hour)))


def write_files(root, prefix, count):
    for index in range(count):
        write_synced(root / f"{prefix}{index}", os.urandom(FILE_BYTES))


def total(records, key):
    return sum(record[key] for record in records)


def about(value):
    return pytest.approx(value, rel=0.01)


def check_formats(realm, clock, finals):
    admin = Rest.of(realm)
    assert clock.records(final=True, limit=2) == finals
    assert realm.json("usage", "--final", "--since", clock.text(0)) == finals
    path = f"/v1/usage.csv?final=true&since={clock.text(0)}"
    response = admin.request("GET", path)
    assert response.headers["Content-Type"] == "text/csv"
    text = response.data.decode()
    assert list(csv.DictReader(io.StringIO(text, newline=""))) == [
        {key: "true" if value is True else str(value) for key, value in record.items()}
        for record in finals]
    lines = text.split("\r\n")
    assert realm.cli("usage", "--csv", "--final", "--since", clock.text(0)) == "\n".join(lines)
    page = admin.request("GET", f"{path}&limit=2&after={finals[0]['id']}").data.decode()
    assert page.split("\r\n") == [lines[0], *lines[2:4], ""]
    assert finals[-1]["gb_hours"] in realm.cli("usage", "--since", clock.text(0))
    assert "is no time" in realm.refuses("usage", "--since", "yesterday")
    assert "is empty" in realm.refuses("usage", "--tenant", "")
    assert "needs a tenant" in realm.refuses("usage", "--volume", "data")
    for query in ("after=1-2-3", "tenant=", "limit=0", "until=0"):
        assert admin.request("GET", f"/v1/usage.csv?{query}").status == 400


def test_a_known_workload_is_metered_once_through_restarts(small_realm):
    realm = small_realm
    clock = Clock(realm)
    admin = Rest.of(realm)
    write_files(realm.mnt, "a", 3)
    realm.servers[0].stop()  # at once, so that only its last report has these counts
    realm.remount()
    for index in range(3):
        assert len((realm.mnt / f"a{index}").read_bytes()) == FILE_BYTES
    realm.cli("snapshot", "create", "demo/data@kept")
    realm.cli("volume", "clone", "demo/data@kept", "demo/twin")
    (realm.mnt / "a0").unlink()
    fsync_path(realm.mnt)
    wait_until(lambda: total(clock.records(), "read_bytes") >= 3 * FILE_BYTES)
    write_files(realm.mnt, "b", 2)
    time.sleep(1.2)  # the realm has taken these counts, and seldom stored them
    assert not any(record["final"] for record in clock.records())
    realm.mds.kill()
    succeeded(clock.start_mds())
    wait_until(lambda: total(clock.records(), "write_bytes") >= 5 * FILE_BYTES)
    realm.mds.kill()
    succeeded(clock.start_mds())  # it samples as it starts
    realm.mds.kill()
    clock.set(3)
    succeeded(clock.start_mds())
    clock.await_final(2)

    finals = clock.records(final=True)
    assert [(record["volume"], record["hour"]) for record in finals] == [
        (volume, clock.text(hour)) for volume in ("data", "twin") for hour in range(3)]
    assert len({record["id"] for record in finals}) == 6
    assert finals[0]["write_bytes"] == about(5 * FILE_BYTES)
    assert finals[0]["read_bytes"] == about(3 * FILE_BYTES)
    assert finals[0]["write_ops"] >= 5 and finals[0]["read_ops"] and finals[0]["metadata_ops"]
    assert not total(finals[1:], "write_bytes") and not total(finals[1:], "read_bytes")
    for record in finals[1:3]:  # while no MDS ran
        assert record["byte_hours"] == 5 * FILE_BYTES
        assert float(record["gb_hours"]) == 5 * FILE_BYTES / 1e9
    assert not total(finals[3:], "byte_hours")
    check_formats(realm, clock, finals)

    for index in range(NAMES):
        os.symlink("target", realm.mnt / f"link{index}")
    fsync_path(realm.mnt)
    realm.mds.stop()  # at once, too
    succeeded(clock.start_mds())
    realm.unmount()
    for volume in ("demo/twin", "demo/data"):
        realm.cli("volume", "delete", volume, "--force")
    clock.set(4)
    clock.await_final(3)
    assert clock.records(final=True)[3]["metadata_ops"] == about(NAMES)
    clock.set(6)  # the hour before is the first whole one since a sample
    clock.await_final(5)
    kept = clock.records(final=True)[5]
    assert (kept["hour"], kept["byte_hours"]) == (clock.text(5), 3 * FILE_BYTES)

    realm.cli("snapshot", "delete", "demo/data@kept")
    wait_until(lambda: not realm.json("volume", "list", "--all"))
    realm.cli("tenant", "delete", "demo")
    realm.cli("tenant", "create", "demo")
    realm.cli("volume", "create", "demo/data", "--storageset", "default")
    heir = admin.with_token(admin.post("/v1/tokens", role="tenant-admin", tenant="demo")["secret"])
    own, = heir.all("/v1/usage", "records")
    assert own["tenant_id"] != kept["tenant_id"] and own["volume_id"] != kept["volume_id"]
    for query, status in [({"tenant_id": kept["tenant_id"]}, 403), ({"tenant": "other"}, 403),
                          ({"after": kept["id"]}, 400)]:
        with pytest.raises(Refused) as refusal:
            heir.get("/v1/usage", **query)
        assert refusal.value.status == status
    assert realm.json("usage", "--tenant", "demo", "--tenant-id", kept["tenant_id"], "--since",
                      clock.text(0), "--until", clock.text(3)) == finals


def test_operations_are_counted_exactly(small_realm):
    realm = small_realm
    admin = Rest.of(realm)

    def count(key):
        return total(admin.all("/v1/usage", "records"), key)

    write_files(realm.mnt, "a", 1)
    realm.remount()
    wait_until(lambda: count("write_bytes") >= FILE_BYTES)
    before = count("write_ops")
    for index in range(WRITES):  # each is one chunk
        write_synced(realm.mnt / f"small{index}", os.urandom(UNIT))
    descriptor = os.open(realm.mnt / "a0", os.O_RDONLY | os.O_DIRECT)
    with mmap.mmap(-1, UNIT) as buffer:
        for index in range(READS, 0, -1):  # backwards and apart, so that nothing is read ahead
            assert os.preadv(descriptor, [buffer], 2 * index * UNIT) == UNIT
    os.close(descriptor)
    for server in realm.servers:
        server.stop()  # which hands in all that it has counted
    assert count("write_ops") - before == about(WRITES)
    assert count("read_ops") == about(READS)
    assert count("read_bytes") == about(READS * UNIT)


@pytest.mark.soak
def test_failovers_neither_drop_nor_repeat(make_realm):
    realm = make_realm("--mds", "3", *PAIR)
    clock = Clock(realm)
    given = []
    for hour in range(3):
        wait_until(realm.in_sync)
        write_files(realm.mnt, f"{hour}-", 2)
        time.sleep(hour * 0.7)
        realm.primary(None).kill()
        write_files(realm.mnt, f"{hour}+", 1)
        succeeded(clock.start_mds())
        time.sleep(7)  # for a sample, so that the next hour starts at this size
        clock.set(2 * hour + 2)
        clock.await_final(2 * hour + 1)
        finals = realm.json("usage", "--final", "--since", clock.text(0))
        assert finals[:len(given)] == given
        given = finals
    assert [record["hour"] for record in given] == [clock.text(hour) for hour in range(6)]
    assert [record["write_bytes"] for record in given] == [about(3 * FILE_BYTES), 0] * 3
    assert [record["byte_hours"] for record in given[1::2]] == [
        files * FILE_BYTES for files in (3, 6, 9)]


@pytest.mark.soak
def test_a_backup_has_the_records_and_metering_goes_on_after_a_restore(make_realm, workspace):
    realm = make_realm(*PAIR)
    clock = Clock(realm)
    write_files(realm.mnt, "a", 2)
    time.sleep(2)
    clock.set(2)
    clock.await_final(1)
    finals = clock.records(final=True)
    assert total(finals, "write_bytes") == about(2 * FILE_BYTES)
    realm.cli("backup", "create", "--out", workspace / "backup")
    assert realm.json("backup", "verify", workspace / "backup")["state"] == "clean"
    assert realm.json("fsck")["state"] == "clean"
    write_files(realm.mnt, "lost", 1)
    wait_until(lambda: total(clock.records(), "write_bytes") >= 3 * FILE_BYTES)
    realm.unmount()
    realm.mds.kill()
    shutil.rmtree(realm.mds.data)
    succeeded(run(BIN / "bulkhead-mds", "--config", realm.mds.config, "--restore",
                  workspace / "backup", env=clock.environment()))
    assert "backup resume" in clock.start_mds().stderr
    wait_until(lambda: all(node["state"] == "up" for node in realm.json("node", "list")))
    realm.cli("backup", "resume")
    realm.up()
    assert clock.records(final=True) == finals
    write_files(realm.mnt, "b", 4)
    wait_until(lambda: total(clock.records(), "write_bytes") >= 6 * FILE_BYTES)

    # A clone now gets an id that is too large for a capability.
    realm.cli("snapshot", "create", "demo/data@kept")
    realm.cli("volume", "clone", "demo/data@kept", "demo/twin")
    realm.cli("volume", "set", "demo/twin", "--max-bandwidth", "4M")
    time.sleep(2)  # in which a cap takes effect
    write_files(realm.mount(volume="demo/twin").path, "c", 4)

    def twin(key):
        return total(clock.records(tenant="demo", volume="twin"), key)

    wait_until(lambda: twin("write_bytes") == about(4 * FILE_BYTES) and twin("metadata_ops"))
    wait_until(lambda: any(Rest.of(realm).get("/v1/activity/history", tenant="demo", volume="twin")
                           ["total"]["throttled_ms_per_sec"]))
