"""The audit log of real realms: what gets in, who may read it, and what it survives."""

import hashlib
import json
import os
import shutil

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from harness import BIN, bulkhead, refused, run, succeeded, wait_until
from rest import Rest

FLOOD = 400


def verify(text, public_key):
    """Written from docs/reference/audit.md alone. Returns the records."""
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
    lines = text.encode().splitlines()
    for line in lines:
        signature = json.loads(line)["signature"]
        assert line[-144:] == f',"signature":"{signature.lower()}"}}'.encode()
        key.verify(bytes.fromhex(signature), b"bulkhead-audit-1\n" + line[:-144])
    header, *records, trailer = map(json.loads, lines)
    assert (header["type"], header["format"], header["version"]) == ("header", "bulkhead-audit", 1)
    assert [record["seq"] for record in records] == [*range(header["first"], header["last"] + 1)]
    hashes = [hashlib.sha256(line).hexdigest() for line in lines]
    assert [line["prev"] for line in [*records, trailer]] == [header["prev"], *hashes[1:-1]]
    assert (trailer["type"], trailer["records"]) == ("trailer", len(records))
    assert trailer["header"] == hashes[0]
    return records


def records_of(realm, *options):
    return verify(realm.cli("audit", "export", *options), realm.cli("audit", "key").strip())


def find(api, action, path="/v1/audit"):
    return [record for record in api.all(f"{path}/records", "records")
            if record["action"] == action]


def check_what_is_recorded(realm, admin):
    admin.patch("/v1/tenants/demo/volumes/data", audit_opens=True, quota_bytes=1 << 30)
    mount = realm.mount()
    (mount.path / "secret-name").write_text("x")
    wait_until(lambda: (mount.path / "secret-name").read_text() and find(admin, "open"))
    assert mount.unmount() == 0
    realm.refuses("tenant", "delete", "demo")
    realm.refuses("network", "create", "demo", "--subnet", "nonsense")
    realm.cli("audit", "set", "--retention-days", "400")
    wait_until(lambda: find(admin, "unmount"))

    by_action = {record["action"]: record for record in records_of(realm)}
    assert {"audit.start", "node.add", "storageset.create", "mount"} <= by_action.keys()
    assert not [action for action in by_action if action.endswith((".list", "status"))]
    change = by_action["volume.set"]
    assert (change["tenant"], change["volume"], change["result"]) == ("demo", "data", "done")
    assert change["details"] == {"quota_bytes": str(1 << 30), "audit_opens": "true"}
    assert (change["actor"]["role"], change["actor"]["address"]) == ("realm-admin", "127.0.0.1")
    assert "still has volumes" in by_action["tenant.delete"]["refusal"]
    assert by_action["network.create"]["details"] == {"subnet": "nonsense"}
    assert by_action["audit.set"]["details"]["retention_days"] == "400"
    assert "secret-name" not in realm.cli("audit", "export")

    assert realm.json("audit", "show")["retention_days"] == 400
    assert realm.json("audit", "show", str(change["seq"]))["action"] == "volume.set"
    assert "no record" in realm.refuses("audit", "show", "99999")
    assert "demo/data" in realm.cli("audit", "list")
    assert len(realm.json("audit", "list", "--limit", "3")) == 3
    before = records_of(realm, "--until", change["time"])
    since = records_of(realm, "--since", change["time"])
    assert before + since == records_of(realm) and before and change in since
    assert records_of(realm, "--since", "2999-01-01") == []
    assert "not a time" in realm.refuses("audit", "export", "--since", "yesterday")
    assert "empty" in realm.refuses("audit", "export", "--tenant", "")


def check_tenants_are_apart(realm, admin):
    def enter():
        admin.post("/v1/tenants", name="acme")
        made = admin.post("/v1/tokens", role="tenant-admin", tenant="acme")
        return admin.with_token(made["secret"])

    acme = enter()
    assert acme.request("GET", "/v1/tenants/demo/audit/export").status == 403
    assert acme.request("PATCH", "/v1/audit", {"retention_days": 1}).status == 403
    wait_until(lambda: len(find(acme, "api.call")) == 2)
    lines = [item["line"] for item in acme.all("/v1/audit/export", "lines", limit=1)]
    own = verify("\n".join(lines), acme.get("/v1/audit/key")["public_key"])
    assert [record["action"] for record in own] == [
        "tenant.create", "token.create", "api.call", "api.call"]
    assert acme.token not in realm.cli("audit", "export")
    assert "acme" not in realm.cli("audit", "export", "--tenant", "demo")

    admin.delete("/v1/tenants/acme")
    assert len(enter().get("/v1/audit/records")["records"]) == 2
    former = records_of(realm, "--chain", own[0]["details"]["chain"])
    assert former[:len(own)] == own and former[-1]["action"] == "tenant.delete"


def flood(admin):
    connection = admin.with_token(None).connect()
    for _ in range(FLOOD):
        connection.request("GET", "/v1/tenants/demo/volumes/" + "x" * 60)
        response = connection.getresponse()
        assert response.read() and response.status == 401
    connection.close()


def check_the_flood_was_counted(records):
    kept = sum("xxx" in record.get("subject", "") for record in records)
    dropped = sum(int(record["details"]["count"]) for record in records
                  if record["action"] == "audit.dropped")
    assert kept and dropped and kept + dropped == FLOOD


def check_offline_verification(export, key):
    def offline(*arguments):
        return bulkhead("audit", "verify", *arguments,
                        env={**os.environ, "BULKHEAD_CONFIG": "/nonexistent"})

    result = offline(export, "--public-key", key, "--json")
    assert json.loads(succeeded(result))["intact"] and not result.stderr
    result = offline(export)
    assert result.returncode == 0 and "key was taken from the file" in result.stderr
    assert "line 1: " in refused(offline(export, "--public-key", "ab" * 32))
    lines = export.read_bytes().splitlines(keepends=True)
    edited = lines[2].replace(b'"done"', b'"asked"')
    for changed, number in (([*lines[:2], edited, *lines[3:]], 3), (lines[:3] + lines[4:], 4),
                            (lines[:-1], len(lines))):
        export.write_bytes(b"".join(changed))
        assert f"line {number}: " in refused(offline(export, "--public-key", key))


def test_a_lone_mds_keeps_its_log_through_a_restart_and_a_restore(make_realm, workspace):
    realm = make_realm("--servers", "2", "--ec", "1+1")
    admin = Rest.of(realm)
    check_what_is_recorded(realm, admin)
    check_tenants_are_apart(realm, admin)
    flood(admin)
    key, export = workspace / "key", workspace / "export"
    key.write_text(realm.cli("audit", "key"))
    realm.cli("audit", "export", "--out", export)
    assert "exists" in realm.refuses("audit", "export", "--out", export)
    earlier = verify(export.read_text(), key.read_text())
    realm.down()
    check_offline_verification(export, key)

    realm.up()
    records = records_of(realm)
    check_the_flood_was_counted(records)
    assert records[:len(earlier)] == earlier
    realm.unmount()
    realm.cli("backup", "create", "--out", workspace / "backup")
    admin.post("/v1/tenants", name="forgotten")
    realm.mds.kill()
    shutil.rmtree(realm.mds.data)
    succeeded(run(BIN / "bulkhead-mds", "--config", realm.mds.config, "--restore",
                  workspace / "backup"))
    realm.run("local", "up", realm.directory)  # it cannot mount until the realm is resumed
    text = realm.cli("audit", "export")
    assert verify(text, key.read_text())[:len(earlier)] == earlier
    assert "backup.begin" in text and "audit.restore" in text and "forgotten" not in text
    assert len(find(admin, "audit.restore", "/v1/tenants/demo/audit")) == 1


def test_records_arrive_once_when_the_realm_fails_over(make_realm):
    realm = make_realm("--servers", "2", "--ec", "1+1", "--mds", "3")
    wait_until(realm.in_sync)
    victim = realm.primary(None)
    admin = Rest.of(realm, mds=(realm.all_mds[0].name == victim.name))
    admin.post("/v1/tenants", name="acme")
    key = admin.get("/v1/audit/key")["public_key"]
    first_page = admin.get("/v1/audit/export", limit=2)

    paths = [f"/v1/nodes/n{number}" for number in range(30)]
    for number, path in enumerate(paths):
        if number == 10:
            victim.freeze()  # so that a batch is under way when it dies
        if number == 20:
            victim.kill()
        assert admin.with_token(None).request("GET", path).status == 401
    admin.delete("/v1/tenants/acme")
    wait_until(lambda: len(find(admin, "api.call")) >= len(paths))

    last_page = admin.get("/v1/audit/export", after=first_page["next"], limit=1000)
    items = first_page["lines"] + last_page["lines"]
    begun_before = verify("\n".join(item["line"] for item in items), key)
    records = verify(realm.cli("audit", "export"), key)
    assert records[:len(begun_before)] == begun_before
    assert [record["subject"].split()[1] for record in records
            if record["action"] == "api.call"] == paths
    assert [record["action"] for record in records_of(realm, "--tenant", "acme")] == [
        "tenant.create", "tenant.delete"]
