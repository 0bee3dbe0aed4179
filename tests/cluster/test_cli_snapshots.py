"""Snapshots, clones and policies as an admin sees them: commands, routes and audit records."""

import os
import pty

import pytest

from harness import BIN, MIB, run, succeeded, wait_until, write_synced
from rest import Refused, Rest

DATA = "/v1/tenants/demo/volumes/data"
FIRST = os.urandom(MIB)


def names(realm, *command):
    return [row["name"] for row in realm.json(*command)]


def roll_back_at_a_terminal(realm, snapshot, answer):
    ours, theirs = pty.openpty()
    try:
        os.write(ours, answer + b"\n")
        status = run("sh", "-c", '"$@" 2>&0', "sh", BIN / "bulkhead", "--config", realm.config,
                     "snapshot", "rollback", snapshot, stdin=theirs).returncode
        assert b"discards every change" in os.read(ours, 4096)
        return status
    finally:
        os.close(ours)
        os.close(theirs)


def check_snapshots(realm):
    (realm.mnt / "file").write_bytes(FIRST)
    assert "demo/data@one" in realm.cli("snapshot", "create", "demo/data@one")
    write_synced(realm.mnt / "file", b"second")
    two = realm.json("snapshot", "create", "demo/data@two")
    one, listed = realm.json("snapshot", "list", "demo/data")
    assert (listed["id"], listed["created"]) == (two["id"], two["created"])
    assert (one["name"], one["scheduled"], one["inodes"]) == ("demo/data@one", False, 2)
    assert one["used_bytes"] == one["own_bytes"] == MIB and listed["own_bytes"] == 0
    assert realm.json("snapshot", "show", "demo/data@one") == one
    assert realm.cli("snapshot", "list").splitlines()[1].split()[2:5] == ["no", "1.0M", "1.0M"]
    volume = realm.json("volume", "show", "demo/data")
    assert (volume["snapshots"], volume["own_bytes"]) == (2, 0)
    assert volume["family_bytes"] == MIB + volume["used_bytes"]
    assert volume["compacted_bytes"] == 0

    assert "already exists" in realm.refuses("snapshot", "create", "demo/data@one")
    assert "lower-case" in realm.refuses("snapshot", "create", "demo/data@One")
    assert "no volume" in realm.refuses("snapshot", "create", "demo/nothing@one")
    assert "no tenant" in realm.refuses("snapshot", "list", "nobody")
    for verb in ("show", "delete", "rollback"):
        assert "snapshot list" in realm.refuses("snapshot", verb, "demo/data@never")


def check_waiting(realm, admin):
    """A client that stands still holds a snapshot up, and one that is given up is not made."""
    # Closed first: a child would close its copy of the file, and wait for the client.
    (realm.mnt / "unsynced").write_bytes(b"returned")
    realm.client.freeze()
    try:
        refusal = realm.refuses("snapshot", "create", "demo/data@late", "--timeout", "1")
    finally:
        realm.client.thaw()
    assert "client list" in refusal and "--timeout" in refusal
    with pytest.raises(Refused, match="400.*timeout_sec"):
        admin.post(f"{DATA}/snapshots", name="late", timeout_sec=0)


def check_repeats(admin):
    def send(method, path, body=None):
        return admin.request(method, DATA + path, body, {"Idempotency-Key": "same"})

    made = [send("POST", "/snapshots", {"name": "once"}) for _ in range(2)]
    assert [reply.status for reply in made] == [201, 201]
    assert made[0].json["id"] == made[1].json["id"]
    assert send("POST", "/snapshots", {"name": "other"}).json["name"] == "demo/data@other"
    assert [send("POST", "/snapshots/once/clones", {"name": "c"}).status for _ in range(2)] == [
        201, 201]
    for _ in range(2):
        assert send("DELETE", "/snapshots/once").status == 200
        assert admin.request("DELETE", "/v1/tenants/demo/volumes/c?force=true",
                             headers={"Idempotency-Key": "same"}).status == 200
    paged = admin.all(f"{DATA}/snapshots", "snapshots", limit=1)
    assert [row["name"].split("@")[1] for row in paged] == ["one", "two", "other"]
    admin.delete(f"{DATA}/snapshots/other")


def check_clones(realm):
    realm.cli("tenant", "create", "acme")
    for source, target, cause in [("demo/data@one", "acme/fork", "tenant"),
                                  ("demo/data@one", "demo/data", "exists"),
                                  ("demo/data@one", "demo/Fork", "lower-case"),
                                  ("demo/data@never", "demo/fork", "snapshot list"),
                                  ("demo/nothing@one", "demo/fork", "no volume")]:
        assert cause in realm.refuses("volume", "clone", source, target)
    assert names(realm, "volume", "list", "--all") == ["demo/data"]

    realm.cli("volume", "clone", "demo/data@one", "demo/fork")
    assert "--force" in realm.refuses("volume", "delete", "demo/fork")
    fork = realm.mount(volume="demo/fork")
    assert (fork.path / "file").read_bytes() == FIRST
    volume = realm.json("volume", "show", "demo/fork")
    assert (volume["origin"], volume["state"], volume["family_volumes"]) == (
        "demo/data@one", "running", 2)
    realm.cli("snapshot", "create", "demo/fork@start")
    (fork.path / "file").write_text("spoilt")
    return fork


def check_rollback(realm, admin, fork):
    with pytest.raises(Refused, match="409.*mounted for writing.*clone"):
        admin.post("/v1/tenants/demo/volumes/fork/snapshots/start/rollback")
    succeeded(run("fusermount3", "-u", fork.path))
    assert roll_back_at_a_terminal(realm, "demo/fork@start", b"no") == 1
    assert "Rolled demo/fork back" in realm.cli("volume", "rollback", "demo/fork@start")
    assert realm.json("volume", "show", "demo/fork")["used_bytes"] == MIB
    assert roll_back_at_a_terminal(realm, "demo/fork@start", b"yes") == 0


def check_deletion(realm, admin):
    past = realm.mount(volume="demo/fork@start")
    client, = realm.json("client", "list", "demo/fork")
    assert (client["snapshot"], client["read_only"]) == ("start", True)
    fork = "/v1/tenants/demo/volumes/fork"
    with pytest.raises(Refused, match="409.*fork@start is mounted"):
        admin.delete(f"{fork}/snapshots/start")
    with pytest.raises(Refused, match="409.*fork@start is mounted"):
        admin.delete(fork, force=True, snapshots=True)
    assert admin.get(fork)["state"] == "running"

    said = realm.cli("volume", "delete", "demo/fork", "--force")
    assert "demo/fork@start" in said and "--snapshots" in said and "still needed" in said
    assert (past.path / "file").read_bytes() == FIRST
    assert names(realm, "volume", "list") == ["demo/data"]
    assert [row["state"] for row in realm.json("volume", "list", "--all")] == ["running", "deleted"]
    assert names(realm, "snapshot", "list", "demo")[2:] == ["demo/fork@start"]
    assert "deleted" in realm.refuses("snapshot", "create", "demo/fork@more")
    assert "snapshots" in realm.refuses("volume", "create", "demo/fork", "--storageset", "default")
    realm.cli("volume", "clone", "demo/fork@start", "demo/heir")
    succeeded(run("fusermount3", "-u", past.path))
    realm.cli("snapshot", "delete", "demo/fork@start")
    assert names(realm, "volume", "list", "--all") == ["demo/data", "demo/heir"]

    realm.cli("snapshot", "create", "demo/heir@last")
    realm.cli("volume", "delete", "demo/heir", "--force", "--snapshots")
    assert names(realm, "volume", "list", "--all") == ["demo/data"]


def check_settings(realm):
    realm.cli("volume", "create", "acme/logs", "--storageset", "default", "--write-once",
              "--retention", "7y", "--snapshot-schedule", "1h:24,1d:7", "--abandoned-after", "30d",
              "--reclaim-after", "1w")
    volume = realm.json("volume", "show", "acme/logs")
    assert volume["schedule"] == [{"every_sec": 3600, "keep": 24}, {"every_sec": 86400, "keep": 7}]
    assert (volume["abandon_after_sec"], volume["abandoned"]) == (30 * 86400, None)
    shown = dict(map(str.strip, line.split(":", 1))
                 for line in realm.cli("volume", "show", "acme/logs").splitlines())
    assert [shown[key] for key in ("retention", "snapshot schedule", "reclaim after")] == [
        "7y", "1h:24,1d:7", "7d"]
    realm.cli("volume", "set", "acme/logs", "--snapshot-schedule", "none", "--reclaim-after",
              "never")
    volume = realm.json("volume", "show", "acme/logs")
    assert (volume["schedule"], volume["reclaim_after_sec"]) == ([], None)
    assert volume["abandon_after_sec"] and not realm.json("volume", "list", "--abandoned")


def check_records(admin):
    def recorded():
        return {(record["action"], record["result"], record.get("volume"), record.get("subject"))
                for record in admin.all("/v1/tenants/demo/audit/records", "records")}

    wait_until(lambda: ("snapshot.create", "done", "heir", "last") in recorded())
    assert recorded() >= {
        ("snapshot.create", "done", "data", "one"), ("snapshot.create", "refused", "data", "one"),
        ("snapshot.create", "asked", "data", "late"), ("snapshot.delete", "done", "fork", "start"),
        ("snapshot.delete", "refused", "fork", "start"), ("volume.clone", "done", "fork", None),
        ("volume.clone", "refused", "fork", "never"), ("volume.rollback", "done", "fork", "start"),
        ("volume.rollback", "refused", "fork", "start"), ("volume.delete", "done", "fork", None),
        ("volume.delete", "refused", "fork", None)}


def check_remains(realm):
    """Snapshots that `volume list` does not show hold up what would destroy them."""
    realm.cli("volume", "delete", "acme/logs", "--snapshots")
    succeeded(run("fusermount3", "-u", realm.mnt))
    realm.cli("volume", "delete", "demo/data", "--force")
    for command in (("tenant", "delete", "demo"), ("storageset", "delete", "default"),
                    ("local", "up", realm.directory)):
        refusal = realm.refuses(*command)
        assert "demo/data" in refusal and "volume delete --snapshots" in refusal
    realm.cli("volume", "delete", "demo/data", "--snapshots")
    realm.up()
    assert not os.listdir(realm.mnt)


def test_a_familys_life_from_the_command_line(make_realm):
    realm = make_realm("--servers", "2", "--ec", "1+1")
    admin = Rest.of(realm)
    check_snapshots(realm)
    check_waiting(realm, admin)
    check_repeats(admin)
    check_rollback(realm, admin, check_clones(realm))
    check_deletion(realm, admin)
    check_settings(realm)
    check_records(admin)
    check_remains(realm)
