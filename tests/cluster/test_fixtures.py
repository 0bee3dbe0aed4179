"""What each release stored still opens, and what it offered is still there.

If one of these fails, mend the product: a fixture of a published release never changes.
"""

import errno
import json
import os
import shutil
import sys
import time
from pathlib import Path

import pytest
from harness import BIN, PATIENCE_SEC, bulkhead, edit_config, run, succeeded, write_synced
from libbulkhead import errno_of
from rest import Rest

FIXTURES = Path(__file__).parents[1] / "fixtures"
sys.path.append(str(FIXTURES))

import era  # noqa: E402
import interfaces  # noqa: E402
import survey  # noqa: E402

each_release = pytest.mark.parametrize(
    "release", sorted(path.parent.name for path in FIXTURES.glob("*/manifest.json")))


def unpack(make_realm, release):
    realm = make_realm(start=False)
    realm.directory.mkdir()
    succeeded(run("tar", "-xf", FIXTURES / release / "realm.tar.xz", "-C", realm.directory))
    return realm, json.loads((FIXTURES / release / "manifest.json").read_text())


def mount_each(realm, volumes):
    """acme/gcm is mounted as its tenant would."""
    tenants = realm.directory / "gcm.config"
    shutil.copy(realm.config, tenants)
    edit_config(tenants, credential="gcm.credential")
    return {volume: realm.mount(volume=volume, config=tenants if volume == "acme/gcm" else None)
            for volume in volumes}


def check_reports(realm, expected):
    """The realm's copy of a volume's figures lags after a start."""
    deadline = time.monotonic() + PATIENCE_SEC
    while found := survey.differences(expected, survey.reports(realm)):
        assert time.monotonic() < deadline, found
        time.sleep(1)


def check_trees(trees, mounts):
    found = {volume: survey.tree(mount.path) for volume, mount in mounts.items()}
    assert not survey.differences(trees, found)


def check_papers(realm, secrets):
    """What users keep outside the realm."""
    home = realm.directory
    stranger = Rest.of(realm).with_token(None)
    assert stranger.with_token(secrets["token"]).get("/v1/whoami")["role"] == "auditor"
    assert stranger.post("/v1/login", user=secrets["user"], password=secrets["password"],
                         code=secrets["recovery_code"])["secret"]
    realm.cli("key", "show", secrets["locked_key"], "--passphrase-file", home / "passphrase")
    realm.cli("backup", "verify", home / "backup", "--deep")
    key = home / "audit.key"
    key.write_text(realm.cli("audit", "key"))
    realm.cli("erasure", "verify", home / "erasure.json", "--public-key", key)
    realm.cli("audit", "export", "--out", home / "today.jsonl")
    for name in "audit.jsonl", "today.jsonl":
        realm.cli("audit", "verify", home / name, "--public-key", key)
    exported = (home / "audit.jsonl").read_text().splitlines()
    records = {line for line in exported if '"action"' in line}
    assert records and records <= set((home / "today.jsonl").read_text().splitlines())


def check_changes(realm, mounts):
    ledger = mounts["acme/ledger"].path
    assert errno_of(os.unlink, ledger / "open") == errno.EPERM
    assert errno_of(os.open, ledger / "sealed", os.O_WRONLY | os.O_APPEND) == errno.EPERM
    realm.cli("file", "verify", ledger / "sealed")
    expected = {}
    for volume in "demo/clone", "acme/gcm", "acme/plain":
        root = mounts[volume].path
        expected[volume] = (root / "striped").read_bytes() + b"appended"
        with open(root / "striped", "ab") as file:
            file.write(b"appended")
        (root / "small/1").unlink()
        write_synced(root / "small/new", volume.encode())
        assert mounts[volume].unmount() == 0
    for volume, mount in mount_each(realm, expected).items():
        assert (mount.path / "striped").read_bytes() == expected[volume]
        assert (mount.path / "small/new").read_text() == volume


def test_this_release_is_saved():
    assert (FIXTURES / succeeded(bulkhead("--version")).split()[1] / "manifest.json").exists(), (
        "run tests/fixtures/freeze.py")


@each_release
def test_what_a_release_stored_opens_whole(make_realm, release):
    realm, manifest = unpack(make_realm, release)
    realm.up()
    realm.cli("fsck", "--deep")  # reads every shard, those of parity too
    check_reports(realm, manifest["reports"])
    check_papers(realm, manifest["secrets"])

    # Two of the six have to be decoded around, in mounts that have nothing cached.
    for server in realm.servers[:2]:
        server.kill()
    mounts = mount_each(realm, manifest["trees"])
    check_trees(manifest["trees"], mounts)
    check_changes(realm, mounts)


@pytest.mark.soak
@each_release
@pytest.mark.parametrize("dead", [(), (2, 3), (4, 5)])
def test_it_opens_without_its_indexes_and_any_two_servers(make_realm, release, dead):
    realm, manifest = unpack(make_realm, release)
    for server in realm.servers:
        shutil.rmtree(server.data / "index")
    realm.up()
    for index in dead:
        realm.servers[index].kill()
    check_trees(manifest["trees"], mount_each(realm, manifest["trees"]))


@pytest.mark.soak
@each_release
def test_its_backup_restores(make_realm, release):
    realm, manifest = unpack(make_realm, release)
    shutil.rmtree(realm.mds.data)
    realm.mds.data.mkdir()
    succeeded(run(BIN / "bulkhead-mds", "--config", realm.mds.config, "--restore",
                  realm.directory / "backup",
                  env={**os.environ, **era.environment(era.START_SEC + 86400)}))
    realm.run("local", "up", realm.directory)  # starts the daemons; the mount is held back
    realm.cli("backup", "resume")
    trees = {**manifest["trees"], **manifest["backup_trees"]}
    check_trees(trees, mount_each(realm, trees))


@each_release
def test_what_a_release_offered_is_still_there(release):
    frozen = interfaces.read(FIXTURES / release / "interfaces.txt")
    present = interfaces.facts()
    assert not interfaces.breaches(frozen, present)

    lost = {"cli mount | --read-only", "library BULKHEAD_1.0 | bulkhead_open",
            "protobuf Request | uint64 id = 1", "rest GET /v1/nodes 200.nodes[].name | string",
            "program bulkhead-mds | --config VALUE",
            "wire.h bh_wire_reply | 2: __le16 status"}
    demands = {"cli mount | needs --json", "cli brand new | needs --json"}
    assert len(interfaces.breaches(frozen, present - lost | demands)) == len(lost) + 1
