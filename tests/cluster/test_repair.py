"""Lost and rotten shards come back. The proof is that all data reads with `m` other nodes dead."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import BIN, MIB, SMALL, Child, edit_config, wait_until, write_synced
from test_durability import Writer, check, check_right_or_eio, content, fill, flip_bytes

WITH_A_SPARE = ("--servers", "4", "--ec", "2+1")
TWO_PARITIES = ("--servers", "4", "--ec", "2+2")


def await_protection(realm):
    realm.cli("status", "--wait", "--timeout", "50")


def target_of(realm, server):
    return next(target for target in realm.json("node", "show", server.name)["targets"]
                if target["state"] == "up")


def storageset(realm):
    return realm.json("storageset", "show", "default")


def wipe(realm, *servers):
    for server in servers:
        server.kill()
        shutil.rmtree(server.data)
    realm.up()


def check_without(realm, servers, files):
    for server in servers:
        server.kill()
    reader = realm.mount()
    check(reader.path, files)
    assert reader.unmount() == 0


def scrub(realm, server):
    before = target_of(realm, server)["mended_shards"]
    realm.cli("node", "scrub", server.name, "--wait")
    return target_of(realm, server)["mended_shards"] - before


def test_wiped_drives_are_rebuilt_with_what_was_written_around_dead_nodes(realm):
    servers = realm.servers
    files = fill(realm.mnt, "wide")
    for server in servers[:2]:
        server.kill()
    files |= fill(realm.mnt, "narrow")
    realm.up()
    wipe(realm, *servers[2:4])
    await_protection(realm)
    assert storageset(realm)["damaged_shards"] == 0
    check_without(realm, servers[4:], files)


def test_a_dead_node_is_rebuilt_on_a_spare_under_writes(make_realm):
    realm = make_realm(*WITH_A_SPARE)
    servers = realm.servers
    realm.cli("storageset", "set", "default", "grace_sec=1")
    writer = Writer(realm.mnt, "steady")
    with ThreadPoolExecutor() as pool:
        job = pool.submit(writer.run)
        try:
            writer.await_more(job, 10)
            servers[0].kill()
            wait_until(lambda: target_slots(realm, servers[0]) == 0)
            writer.await_more(job, 5)
        finally:
            writer.done.set()
        job.result()
    wait_until(lambda: storageset(realm)["rebuilding_slots"] == 0)
    # Otherwise the first node, if it returns before the next, rightly takes its slots.
    realm.cli("storageset", "set", "default", "grace_sec=600")
    check_without(realm, servers[1:2], writer.files)

    realm.up()
    wait_until(lambda: not servers[0].packs())


def target_slots(realm, server):
    return sum(target["slots"] for target in realm.json("node", "show", server.name)["targets"])


def test_a_slow_drain_goes_on_after_a_restart(make_realm):
    realm = make_realm(*WITH_A_SPARE, server={"rebuild_bandwidth": "64K"})
    servers = realm.servers
    files = fill(realm.mnt)
    # A node's first shard is not held back, so some node must have several large ones to take.
    files["large"] = content("large", 32 * MIB)
    write_synced(realm.mnt / "large", files["large"])
    realm.cli("node", "drain", servers[0].name)
    wait_until(lambda: storageset(realm)["rebuilt_bytes"] > 0)
    assert storageset(realm)["rebuilding_slots"] > 0

    # What has not moved yet is read from its former holder.
    check_without(realm, servers[1:2], files)
    for server in servers:
        edit_config(server.config, rebuild_bandwidth="1G")
        if server.running():
            server.kill()
    realm.up()
    wait_until(lambda: target_slots(realm, servers[0]) == 0 and not servers[0].packs())
    check_without(realm, servers[:2], files)


def test_a_drive_in_another_node_keeps_the_only_copies(realm):
    servers = realm.servers
    files = fill(realm.mnt)
    wipe(realm, servers[0])
    await_protection(realm)
    for server in servers[1:5]:
        server.stop()
    config = servers[4].config.read_text()
    servers[4].config.write_text(config + "".join(f"target = {s.data}\n" for s in servers[1:4]))
    host = Child(realm.directory.with_name("host.log"), BIN / "bulkhead-server", "--config",
                 servers[4].config, "--ready-fd", "2")
    host.wait_until(lambda: "ready" in host.log.read_text())
    realm.cli("node", "scrub", servers[4].name, "--wait")
    host.stop()
    servers[4].config.write_text(config)
    realm.up()
    check(realm.mount().path, files)


def test_a_scrub_mends_rotten_units_and_headers_and_a_lost_pack(make_realm):
    realm = make_realm(*TWO_PARITIES)
    servers = realm.servers
    files = fill(realm.mnt)
    assert scrub(realm, servers[0]) == 0
    flip_bytes(servers[0], spare_headers=False)
    for pack in servers[1].data.rglob("*.pack"):
        pack.unlink()
    assert scrub(realm, servers[0]) > 0
    assert scrub(realm, servers[1]) > 0
    assert scrub(realm, servers[0]) == 0
    assert target_of(realm, servers[0])["last_scrub"]

    for server in servers[:2]:
        server.kill()
        shutil.rmtree(server.data / "index")
    realm.up()
    check_without(realm, servers[2:4], files)


def test_shards_that_a_new_index_cannot_find_come_back_unasked(small_realm):
    realm = small_realm
    server = realm.servers[0]
    files = fill(realm.mnt)
    server.stop()
    flip_bytes(server, spare_headers=False)
    shutil.rmtree(server.data / "index")
    realm.up()
    wait_until(lambda: target_of(realm, server)["mended_shards"] > 0)
    await_protection(realm)
    check_without(realm, realm.servers[1:2], files)


@pytest.mark.parametrize("spare", [True, False], ids=["elsewhere", "after a restart"])
def test_a_target_whose_index_rots_in_service_is_made_good(make_realm, spare):
    realm = make_realm(*WITH_A_SPARE if spare else SMALL)
    server = realm.servers[0]
    files = fill(realm.mnt)
    server.stop()
    realm.up()
    for table in server.data.glob("index/*.sst"):
        with open(table, "r+b") as file:
            file.write(bytes(table.stat().st_size))
    realm.cli("node", "scrub", server.name)
    wait_until(lambda: "has failed" in server.log.read_text())
    files |= fill(realm.mnt, "later")
    if spare:
        wait_until(lambda: target_slots(realm, server) == 0 and
                   storageset(realm)["rebuilding_slots"] == 0)
    else:
        server.stop()
        realm.up()
        await_protection(realm)
    check_without(realm, realm.servers[:2] if spare else realm.servers[1:2], files)


def test_damage_is_counted_only_once_it_is_for_good(make_realm):
    realm = make_realm(*TWO_PARITIES, client={"read_timeout_sec": 1})
    servers = realm.servers
    files = {"file": content("file", 2 * MIB)}
    write_synced(realm.mnt / "file", files["file"])
    for server in servers[:3]:
        flip_bytes(server, spare_headers=True)
    servers[3].kill()
    scrub(realm, servers[0])
    assert storageset(realm)["damaged_shards"] == 0

    realm.up()
    scrub(realm, servers[0])
    wait_until(lambda: storageset(realm)["damaged_shards"] > 0)
    assert check_right_or_eio(realm.mount().path, files) == 1
    (realm.mnt / "file").unlink()
    wait_until(lambda: storageset(realm)["damaged_shards"] == 0)


def test_a_full_storageset_repairs_and_deletes(make_realm):
    realm = make_realm(*TWO_PARITIES, server={"target_capacity": "16M"})
    files = {}
    with pytest.raises(OSError) as refusal:
        for index in range(100):
            data = content(index, MIB)
            write_synced(realm.mnt / str(index), data)
            files[str(index)] = data
    assert refusal.value.errno == errno.ENOSPC

    flip_bytes(realm.servers[1], spare_headers=True)
    wipe(realm, realm.servers[0])
    await_protection(realm)
    scrub(realm, realm.servers[1])
    wait_until(lambda: target_of(realm, realm.servers[1])["mended_shards"] >= len(files))
    check_without(realm, realm.servers[2:4], files)
    realm.up()
    for name in files:
        (realm.mnt / name).unlink()
    wait_until(lambda: os.statvfs(realm.mnt).f_bavail * os.statvfs(realm.mnt).f_frsize > 20 * MIB)
    write_synced(realm.mnt / "again", content("again", 8 * MIB))


def test_the_end_of_one_storageset_is_nothing_to_another(make_realm):
    realm = make_realm(*SMALL)
    realm.up("--servers", "6")
    doomed, others = realm.servers[:3], realm.servers[3:]
    realm.cli("storageset", "create", "other", "--ec", "2+1", *[each.name for each in others])
    realm.cli("volume", "create", "demo/other", "--storageset", "other", "--cipher", "none")
    fill(realm.mnt)
    mount = realm.mount(volume="demo/other")
    writer = Writer(mount.path, "steady")
    with ThreadPoolExecutor() as pool:
        job = pool.submit(writer.run)
        try:
            writer.await_more(job, 3)
            # The first write may have had to wait until the nodes heard of their StorageSet.
            before = len(mount.log.read_text())
            for server in doomed:
                server.kill()
                shutil.rmtree(server.data)
            writer.await_more(job, 5)
            realm.run("local", "up", realm.directory)
            writer.await_more(job, 5)
        finally:
            writer.done.set()
        job.result()
    check(realm.mount(volume="demo/other").path, writer.files)
    assert "warning" not in mount.log.read_text()[before:]
