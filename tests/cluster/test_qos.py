"""What the storage servers enforce. How closely, and how soon, is for tests/bench/qos.py."""

import struct
import time
from concurrent.futures import ThreadPoolExecutor

import control
from harness import wait_until
from raw_client import HELD, fetch_capability, read_statuses

VOLUME_OFFSET = 20  # in a capability
REPAIR = 0x7fffff00


def test_a_client_that_ignores_its_cap_is_held_to_it(small_realm):
    realm = small_realm
    realm.cli("snapshot", "create", "demo/data@s")
    realm.cli("volume", "clone", "demo/data@s", "demo/clone")
    capped, free = (fetch_capability(control.connect(realm.mds), realm.directory / "credential",
                                     "demo", volume) for volume in ("data", "clone"))
    targets = {target["node"]: target["id"] for target in realm.json("target", "list")}

    def flood(capability, count):
        """On two connections to each server."""
        with ThreadPoolExecutor(2 * len(realm.servers)) as pool:
            return list(pool.map(lambda server: read_statuses(
                control.connect(server), *capability, targets[server.name], count),
                2 * realm.servers))

    def all_hold(capability):
        return all(HELD in statuses for statuses in flood(capability, 10))

    realm.cli("volume", "set", "demo/data", "--max-iops", "100")
    wait_until(lambda: all_hold(capped))
    began = time.monotonic()
    answered = sum(len(statuses) - statuses.count(HELD) for statuses in flood(capped, 50))
    assert answered == 300
    assert answered <= 100 * (time.monotonic() - began + 0.5)

    assert not any(HELD in statuses for statuses in flood(free, 50))
    token, secret = capped
    for volume in 2, REPAIR:
        forged = token[:VOLUME_OFFSET] + struct.pack("<I", volume) + token[VOLUME_OFFSET + 4:]
        assert read_statuses(control.connect(realm.servers[0]), forged, secret) == []

    realm.servers[0].kill()
    realm.mds.kill()
    realm.up()
    assert all_hold(capped)
    realm.cli("volume", "set", "demo/data", "--max-iops", "none")
    wait_until(lambda: not any(HELD in statuses for statuses in flood(capped, 50)))
