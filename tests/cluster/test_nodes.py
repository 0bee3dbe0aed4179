"""The life of nodes and targets, as an administrator leads it."""

import errno
import json
import os
import shutil
import time

import pytest

from harness import (BIN, MIB, SMALL, Child, bulkhead, free_address, refused, succeeded,
                     wait_until, write_synced)

WAIT = ("--wait", "--timeout", "50")


def write_some(realm, name):
    data = os.urandom(12 * MIB)
    write_synced(realm.mnt / name, data)
    return data


def read_without(realm, server, name):
    """Through a new client, while that server is down."""
    server.kill()
    return (realm.mount().path / name).read_bytes()


def node(realm, name):
    return realm.json("node", "show", name)


def storageset(realm):
    return realm.json("storageset", "show", "default")


def join(token, directory, *more):
    """As on a host that has no config."""
    return bulkhead("node", "join", directory, *more, "--listen", free_address(), "--token", "-",
                    input=token, env={"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "")})


def test_a_node_joins_with_a_token_and_replaces_another(make_realm, workspace):
    realm = make_realm(*SMALL)
    data = write_some(realm, "before")
    brief = realm.cli("node", "token", "late", "--expires", "1")
    expired = time.time() + 2
    replaced = realm.cli("node", "token", "new")
    token = realm.cli("node", "token", "new", "--rack", "r9")
    home = workspace / "new"
    assert "used or replaced" in refused(join(replaced, home))
    assert "not a whole join token" in refused(join(token[:-40], home))
    assert not list(home.iterdir())
    assert "bulkhead-server --config" in succeeded(join(token, home, workspace / "new drive"))
    assert (home / "credential").stat().st_mode & 0o777 == 0o600
    assert "Nothing to do" in succeeded(join(token, home))
    assert "is kept" in refused(join(brief, home))
    assert "used or replaced" in refused(join(token, workspace / "again"))

    assert "storageset add default" in realm.refuses("node", "drain", "server-0")
    assert "never reported" in realm.refuses("node", "replace", "server-0", "new")
    child = Child(workspace / "new.log", BIN / "bulkhead-server", "--config", home / "config")
    child.wait_until(lambda: node(realm, "new")["state"] == "up")
    assert node(realm, "new")["rack"] == "r9"
    assert "node drain" in realm.refuses("node", "remove", "server-0")
    realm.cli("node", "replace", "server-0", "new", *WAIT)
    assert node(realm, "server-0")["duty"] == "drained"
    wait_until(lambda: node(realm, "server-0")["used_bytes"] == 0)
    realm.servers[0].stop()
    realm.cli("node", "remove", "server-0")
    assert realm.json("status", *WAIT)["protected"]
    assert storageset(realm)["nodes"] == ["server-1", "server-2", "new"]
    assert read_without(realm, realm.servers[1], "before") == data

    wait_until(lambda: time.time() > expired)
    assert "expired" in refused(join(brief, workspace / "late"))
    child.stop()
    assert child.wait() == 0


def test_a_wiped_node_takes_its_slots_back(make_realm):
    realm = make_realm(*SMALL)
    data = write_some(realm, "file")
    groups = storageset(realm)["groups"]
    realm.servers[0].kill()
    shutil.rmtree(realm.servers[0].data)
    realm.up()
    assert "all data is fully protected" in realm.cli("status", *WAIT)
    assert storageset(realm)["groups"] == groups
    realm.cli("node", "scrub", *WAIT)
    assert storageset(realm)["last_scrub"]
    wait_until(lambda: len(realm.json("target", "list", "server-0")) == 1)
    assert read_without(realm, realm.servers[1], "file") == data


def test_a_down_node_is_rebuilt_after_its_grace_but_not_in_maintenance(make_realm):
    realm = make_realm("--servers", "4", "--ec", "2+1")
    data = write_some(realm, "file")
    realm.cli("storageset", "set", "default", "grace_sec=1")
    realm.cli("status", *WAIT)
    assert "safe to stop" in realm.cli("node", "check", "server-0")
    realm.cli("node", "maintenance", "server-0", "on")
    result = realm.run("node", "check", "server-1", "--json")
    assert "node server-0" in refused(result) and not json.loads(result.stdout)["safe"]
    realm.servers[0].kill()
    wait_until(lambda: node(realm, "server-0")["state"] == "down")
    assert "in maintenance" in realm.refuses("status", "--wait", "--timeout", "3")
    assert storageset(realm)["rebuilding_slots"] == 0

    realm.cli("node", "maintenance", "server-0", "off")
    realm.cli("status", *WAIT)
    assert [target["slots"] for target in realm.json("target", "list", "server-0")] == [0]
    assert realm.json("node", "check", "server-1")["safe"]
    assert read_without(realm, realm.servers[1], "file") == data


def test_new_groups_do_not_unsettle_a_target(make_realm):
    """If they did, `node check` could refuse just after `status --wait` had passed."""
    realm = make_realm("--servers", "4", "--ec", "2+1")
    realm.cli("status", *WAIT)
    for peer in realm.servers[1:3]:
        peer.freeze()  # so that a comparison, if one began, would last until a report
    realm.cli("storageset", "create", "other", "--ec", "2+1", "server-0", "server-1", "server-2")
    after_three_reports = time.monotonic() + 3
    while time.monotonic() < after_three_reports:
        assert realm.json("storageset", "show", "other")["unsettled_targets"] == 0
        time.sleep(0.2)
    for peer in realm.servers[1:3]:
        peer.thaw()


def test_a_full_storageset_rebuilds_a_node_in_its_spare(make_realm):
    realm = make_realm("--servers", "4", "--ec", "2+1", server={"target_capacity": "32M"})
    files = []
    with pytest.raises(OSError) as failure:
        for index in range(100):
            data = os.urandom(MIB)
            write_synced(realm.mnt / str(index), data)
            files.append(data)
    assert failure.value.errno == errno.ENOSPC and len(files) > 30
    realm.servers[0].kill()
    wait_until(lambda: node(realm, "server-0")["state"] == "down")
    realm.cli("node", "remove", "server-0", "--force")
    realm.cli("status", *WAIT)
    realm.cli("node", "remove", "server-0")
    assert read_without(realm, realm.servers[1], "0") == files[0]
    assert all((realm.mounts[0].path / str(index)).read_bytes() == data
               for index, data in enumerate(files))


@pytest.mark.soak
def test_a_storageset_grows_and_shrinks_across_a_failover(make_realm):
    realm = make_realm(*SMALL, "--mds", "3")
    data = write_some(realm, "old")
    realm.up("--servers", "4")
    realm.cli("storageset", "add", "default", "server-3")
    data += write_some(realm, "new")
    realm.cli("storageset", "remove", "default", "server-0")
    realm.primary(None).kill()
    wait_until(lambda: "server-0" not in storageset(realm)["nodes"])
    assert "lack a copy" in realm.refuses("status", "--wait", "--timeout", "3")
    realm.up()
    status = realm.json("status", *WAIT)
    assert status["protected"] and [mds["state"] for mds in status["mds"]] == ["up"] * 3
    wait_until(lambda: node(realm, "server-0")["used_bytes"] == 0)
    realm.servers[0].kill()
    assert read_without(realm, realm.servers[1], "old") == data[:12 * MIB]
    assert (realm.mounts[0].path / "new").read_bytes() == data[12 * MIB:]


def test_beyond_m_losses_repair_waits_until_an_admin_gives_up(make_realm):
    realm = make_realm(*SMALL)
    write_some(realm, "doomed")
    lost = [str(realm.json("target", "list", f"server-{index}")[0]["id"]) for index in (0, 1)]
    for server in realm.servers[:2]:
        server.kill()
    for server in realm.servers[:2]:
        shutil.rmtree(server.data)
    realm.up()
    wait_until(lambda: "--force" in (storageset(realm)["obstacle"] or ""))
    assert storageset(realm)["state"] == "unavailable"
    assert "--force" in realm.refuses("target", "remove", lost[0])
    for target in lost:
        realm.cli("target", "remove", target, "--force")
    assert "bulkhead fsck" in realm.refuses("status", *WAIT)
    data = write_some(realm, "later")
    assert read_without(realm, realm.servers[2], "later") == data
