"""Erasing a volume: what goes, what stays, and what the certificate says about it."""

import json
import os
import pty
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import (BIN, MIB, bulkhead, read_config, refused, run, succeeded, wait_until,
                     write_synced)
from rest import Refused, Rest

DATA = os.urandom(MIB)


def fill(realm, volume, *options):
    """A new volume with a file in it, and its mount."""
    realm.cli("volume", "create", volume, "--storageset", "default", *options)
    mount = realm.mount(volume=volume)
    write_synced(mount.path / "file", DATA)
    return mount


def plan(realm, volume):
    tenant, name = volume.split("/")
    return Rest.of(realm).get(f"/v1/tenants/{tenant}/volumes/{name}/erasure")


def erase(realm, volume, *options):
    return realm.json("volume", "erase", volume, "--confirm", volume, *options)


def remains(family, *daemons):
    return [os.path.join(parent, name) for daemon in daemons
            for parent, directories, files in os.walk(daemon.data)
            for name in directories + files if family in name]


def key_files(realm):
    return set((realm.directory / read_config(realm.config)["key_directory"]).rglob("*.key"))


def certificate(realm, erasure):
    return Rest.of(realm).get(f"/v1/erasures/{erasure}/certificate")["erasure"]


def write_until_refused(path):
    with pytest.raises(OSError):
        while True:
            write_synced(path, DATA[:100000])
            time.sleep(0.01)


def check_alterations(good, public_key):
    text = good.read_text()
    bad = good.with_name("altered.json")
    for old, new in [('"doomed"', '"spared"'), ('"destroyed"', '"kept"'), ("not sanit", "sanit"),
                     ('"state"', '"state": "pending", "state"'), ("{", '{"note": "all gone",'),
                     ('"signature": "', '"signature": "0'), (text[-40:], "")]:
        assert old in text
        bad.write_text(text.replace(old, new, 1))
        assert "altered" in refused(bulkhead("erasure", "verify", bad))
    bad.write_text(json.dumps(json.loads(text), sort_keys=True))
    assert "signature is good" in succeeded(bulkhead("erasure", "verify", bad))
    public_key.write_text("ab" * 32)
    assert "another key" in refused(bulkhead("erasure", "verify", good, "--public-key", public_key))


def test_under_a_writer_with_a_node_away(small_realm, workspace):
    realm = small_realm
    write_synced(realm.mnt / "file", DATA)
    other_keys = key_files(realm)
    mount = fill(realm, "demo/doomed")
    realm.cli("key", "create", "file:second.key")
    realm.cli("volume", "rewrap", "demo/doomed", "--key", "file:second.key")
    family = plan(realm, "demo/doomed")["id"]
    away = realm.servers[2]
    for pack in remains(family, *realm.servers):
        os.link(pack, pack + ".damaged")
    for name in (f"families/family-{family}.damaged", f"replaced-{family}-1"):
        shutil.copytree(realm.mds.data / f"families/family-{family}", realm.mds.data / name)
    away.kill()

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write_until_refused, mount.path / "growing")
        wait_until((mount.path / "growing").exists)
        assert erase(realm, "demo/doomed")["id"] == family
        writer.result()
    wait_until(lambda: "has been deleted or erased" in mount.log.read_text())
    assert key_files(realm) == other_keys
    wait_until(lambda: realm.json("erasure", "show", family)["unverified_places"] == 1)
    assert not remains(family, realm.mds, *realm.servers[:2]) and remains(family, away)
    assert "server-2: its node is down" in realm.refuses(
        "volume", "erase", "demo/doomed", "--wait", "--timeout", "0")
    pending = workspace / "pending.json"
    realm.cli("erasure", "show", family, "--out", pending)
    assert "is pending" in refused(bulkhead("erasure", "verify", pending))
    outstanding = json.loads(pending.read_text())["erasure"]["outstanding"]
    assert [place["node"] for place in outstanding] == ["server-2"]

    realm.mds.kill()
    realm.up()
    done, public_key = workspace / "done.json", workspace / "realm.pub"
    assert erase(realm, "demo/doomed", "--wait", "--out", done)["id"] == family
    assert not remains(family, *realm.daemons)
    public_key.write_text(realm.cli("audit", "key"))
    said = json.loads(succeeded(
        bulkhead("erasure", "verify", done, "--public-key", public_key, "--json")))
    assert said["method"] == "cryptographic erase, and removal" and not said["outstanding"]
    assert len(said["verified"]["storage"]["targets"]) == 3
    assert [key["outcome"] for key in said["attested"]["keys"]] == ["destroyed"] * 2
    check_alterations(done, public_key)
    assert (realm.mount().path / "file").read_bytes() == DATA
    assert realm.json("fsck", "demo/data")


@pytest.mark.soak
def test_with_an_mds_down(make_realm):
    realm = make_realm("--mds", "3", "--servers", "2", "--ec", "1+1")
    write_synced(realm.mnt / "file", DATA)
    mount = fill(realm, "demo/doomed")
    family = plan(realm, "demo/doomed")["id"]
    wait_until(realm.in_sync)
    down = realm.primary(None)
    down.kill()
    for mds in realm.all_mds:
        for name in (f"families/family-{family}.incoming", f"families/family-{family}.damaged",
                     f"outgoing/family-{family}.1"):
            shutil.copytree(down.data / f"families/family-{family}", mds.data / name)

    erase(realm, "demo/doomed")
    wait_until(lambda: "has been deleted or erased" in mount.log.read_text())
    wait_until(lambda: realm.json("erasure", "show", family)["verified_places"] == 4)
    [waiting] = realm.json("erasure", "show", family)["waiting_for"]
    assert waiting.startswith(f"MDS {down.address}:")
    assert remains(family, *realm.daemons) == remains(family, down) != []

    realm.up()
    assert erase(realm, "demo/doomed", "--wait")["state"] == "complete"
    assert not remains(family, *realm.daemons)
    servers = certificate(realm, family)["verified"]["metadata"]["servers"]
    assert {place["mds"] for place in servers} == {mds.address for mds in realm.all_mds}
    assert (realm.mount().path / "file").read_bytes() == DATA


def test_an_earlier_copy_of_the_disks_cannot_be_mounted(make_realm, workspace):
    realm = make_realm("--servers", "2", "--ec", "1+1")
    write_synced(realm.mnt / "file", DATA)
    fill(realm, "demo/doomed").unmount()
    realm.down()
    disks = [realm.mds, *realm.servers]
    for daemon in disks:
        succeeded(run("cp", "-a", daemon.data, workspace / daemon.name))
    realm.up()
    erase(realm, "demo/doomed")
    realm.down()
    for daemon in disks:
        shutil.rmtree(daemon.data)
        (workspace / daemon.name).rename(daemon.data)
    realm.up()

    assert (realm.mnt / "file").read_bytes() == DATA
    assert realm.json("volume", "show", "demo/doomed")["used_bytes"] >= len(DATA)
    (workspace / "old").mkdir()
    assert "key" in realm.refuses("mount", "demo/doomed", workspace / "old")
    assert "key" in realm.refuses("mount", "demo/doomed", workspace / "old", "--key-file",
                                  *key_files(realm))


def answer_at_a_terminal(realm, volume, answer):
    ours, theirs = pty.openpty()
    try:
        os.write(ours, f"{answer}\n".encode())
        return run(BIN / "bulkhead", "--config", realm.config, "volume", "erase", volume,
                   stdin=theirs)
    finally:
        os.close(ours)
        os.close(theirs)


def check_refusals(realm, workspace):
    def refusal(*options):
        return realm.refuses("volume", "erase", "acme/a", "--confirm", "acme/a", *options)

    before = key_files(realm)
    realm.cli("volume", "create", "acme/a", "--storageset", "default", "--protect", "on")
    [key] = key_files(realm) - before
    assert "--protect off" in refusal()
    realm.cli("volume", "set", "acme/a", "--protect", "off")
    backup = realm.json("backup", "create", "--out", workspace / "backup")["id"]
    assert "backup release" in refusal()
    realm.cli("backup", "release", "acme/a")
    assert "--confirm acme/a" in refused(run(BIN / "bulkhead", "--config", realm.config, "volume",
                                             "erase", "acme/a", input="acme/a\n"))
    assert "exactly acme/a" in realm.refuses("volume", "erase", "acme/a", "--confirm", "acme/b")
    assert "nothing was erased" in answer_at_a_terminal(realm, "acme/a", "yes").stderr
    with pytest.raises(Refused, match="cannot be undone"):
        Rest.of(realm).post("/v1/tenants/acme/volumes/a/erasure", confirm="a")
    assert "exists" in refusal("--out", realm.config)
    key.rename(workspace / "away")
    assert "not at its provider" in refusal()
    (workspace / "away").rename(key)
    assert realm.json("erasure", "list") == [] and key.exists()

    succeeded(answer_at_a_terminal(realm, "acme/a", "acme/a"))
    [erasure] = realm.json("erasure", "list", "acme")
    assert certificate(realm, erasure["id"])["volume"]["backups_in_its_time"] == [backup]
    assert not key.exists()
    wait_until(lambda: certificate(realm, erasure["id"])["state"] == "complete")
    records = [(record["action"], bool(record.get("refusal")))
               for record in realm.json("audit", "list", "--tenant", "acme")
               if "eras" in record["action"]]
    assert records == [("erasure.plan", True)] * 2 + [
        ("volume.erase", True), ("volume.erase", False), ("erasure.attest", False),
        ("erasure.complete", False)]


def check_keys_that_stay(realm):
    realm.cli("volume", "create", "acme/plain", "--storageset", "default", "--cipher", "none")
    said = certificate(realm, erase(realm, "acme/plain")["id"])
    assert said["method"] == "removal only" and "plaintext" in said["not_checked"][0]

    realm.cli("volume", "create", "acme/b", "--storageset", "default")
    keys = key_files(realm)
    kept = erase(realm, "acme/b", "--keep-key")
    said = certificate(realm, kept["id"])
    assert said["method"] == "removal only" and "Not every key" in said["not_checked"][0]
    realm.cli("volume", "create", "acme/b", "--storageset", "default", "--key",
              kept["keys"][0]["reference"])
    assert "another volume has the key" in realm.refuses(
        "erasure", "resume", kept["id"], "--confirm", "acme/b", "--force")
    assert key_files(realm) == keys and realm.json("volume", "show", "acme/b")


def check_a_key_that_fails(realm, workspace):
    outside = workspace / "outside.key"
    realm.cli("key", "create", f"file:{outside}")
    realm.cli("volume", "create", "acme/c", "--storageset", "default", "--key-file", outside)
    command = ("volume", "erase", "acme/c", "--confirm", "acme/c", "--wait")
    assert "erasure resume" in realm.refuses(*command)
    said = certificate(realm, plan(realm, "acme/c")["id"])
    assert said["state"] == "pending" and said["attested"]["keys"][0]["outcome"] == "failed"
    assert "is complete" in realm.cli(*command, "--key-file", outside) and not outside.exists()


def check_keys_with_two_spellings(realm):
    admin, keys = Rest.of(realm), realm.directory / "keys"
    realm.cli("key", "create", "file:x.key")
    realm.cli("volume", "create", "demo/x", "--storageset", "default", "--key-file", keys / "x.key")
    assert realm.json("volume", "show", "demo/x")["key_reference"] == "file:x.key"
    assert "already uses" in realm.refuses("volume", "rewrap", "demo/data", "--key", "file:./x.key")
    (keys / "soft").symlink_to("x.key")
    os.link(keys / "x.key", keys / "hard")
    command = "volume", "erase", "demo/x", "--confirm", "demo/x"
    for alias in f"file:{keys}/x.key", "file:soft", "file:hard":
        admin.post("/v1/tenants/acme/volumes", name="twin", storageset="default",
                   key_reference=alias)
        assert "also the key of volume acme/twin" in realm.refuses(*command, "--force")
        admin.delete("/v1/tenants/acme/volumes/twin")


def check_keys_on_another_host(realm, workspace):
    keys = realm.directory / "keys"
    realm.cli("volume", "rewrap", "demo/x", "--key", realm.cli("key", "create").strip())
    command = "volume", "erase", "demo/x", "--confirm", "demo/x"
    (keys / "x.key").rename(workspace / "away")
    assert "file:x.key is not at its provider" in realm.refuses(*command)
    Rest.of(realm).post("/v1/tenants/demo/volumes/x/erasure", confirm="demo/x")
    assert "file:x.key is not at its provider" in realm.refuses(*command)
    assert [key["outcome"] for key in erase(realm, "demo/x", "--force")["keys"]] == [
        "destroyed", "absent"]
    (workspace / "away").rename(keys / "x.key")
    said = realm.cli(*command, "--force")
    assert said.startswith("This destroys the key file:x.key.\nErasure")
    assert "Key file:x.key: destroyed" in said and not (keys / "x.key").exists()


def check_a_repeat_spares_a_later_volume(realm):
    def send():
        return Rest.of(realm).request("POST", "/v1/tenants/acme/volumes/b/erasure",
                                      {"confirm": "acme/b"}, {"Idempotency-Key": "once"}).json

    first = send()
    assert first["state"] == "pending" and first["keys"][0]["outcome"] == "unknown"
    realm.cli("volume", "create", "acme/b", "--storageset", "default")
    assert send()["id"] == first["id"] and realm.json("volume", "show", "acme/b")
    done = realm.json("erasure", "resume", first["id"], "--confirm", "acme/b")
    assert done["keys"][0]["outcome"] == "destroyed"
    realm.cli("volume", "delete", "acme/b")


def check_tenants_see_only_their_own(realm):
    admin = Rest.of(realm)

    def admin_of(tenant):
        made = admin.post("/v1/tokens", role="tenant-admin", tenant=tenant)
        return admin.with_token(made["secret"])

    erasures = admin_of("acme").all("/v1/erasures", "erasures", limit=3)
    assert [erasure["volume"] for erasure in erasures] == ["a", "b", "b", "c", "plain"]
    admin.delete("/v1/tenants/acme")
    admin.post("/v1/tenants", name="acme")
    admin.post("/v1/tenants", name="rival")
    for stranger in admin_of("rival"), admin_of("acme"):
        assert stranger.get("/v1/erasures")["erasures"] == []
        for path in (f"/v1/erasures/{erasures[0]['id']}", "/v1/tenants/acme/volumes/a/erasure",
                     f"/v1/erasures/{erasures[0]['id']}/certificate"):
            assert stranger.request("GET", path).status in (403, 404)
    assert len(realm.json("erasure", "list")) == 6


def test_guards_and_keys(make_realm, workspace):
    realm = make_realm("--servers", "2", "--ec", "1+1")
    Rest.of(realm).post("/v1/tenants", name="acme")
    check_refusals(realm, workspace)
    check_keys_that_stay(realm)
    check_a_key_that_fails(realm, workspace)
    check_a_repeat_spares_a_later_volume(realm)
    check_keys_with_two_spellings(realm)
    check_keys_on_another_host(realm, workspace)
    check_tenants_see_only_their_own(realm)
