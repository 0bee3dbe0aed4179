"""Faults in and around the MDS, and how far each may reach."""

import fcntl
import os
import time
from concurrent.futures import ThreadPoolExecutor

from harness import wait_until, write_synced
from syscalls import outcome


def test_polling_gets_a_dead_hosts_lock(make_realm):
    realm = make_realm(mds={"lease_ms": 2000, "client_timeout_ms": 3600000})
    other = realm.mount()
    write_synced(realm.mnt / "file", b"data")
    fd = os.open(other.path / "file", os.O_RDONLY)
    fcntl.flock(fd, fcntl.LOCK_EX)
    with open(realm.mnt / "file") as file:
        other.kill()
        outcome(os.close, fd)
        wait_until(lambda: outcome(fcntl.flock, file, fcntl.LOCK_EX | fcntl.LOCK_NB) is None)
    assert "another wanted its lock" in realm.mds.log.read_text()


def test_a_storage_outage_evicts_nobody(make_realm):
    realm = make_realm(mds={"lease_ms": 1000})
    other = realm.mount()
    for server in realm.servers[:4]:
        server.stop()
    (realm.mnt / "closed").write_bytes(b"y" * 100000)
    with ThreadPoolExecutor(1) as pool:
        status = pool.submit(os.stat, other.path / "closed")
        try:
            wait_until(lambda: "kept others waiting" in realm.mds.log.read_text())
            time.sleep(2)
        finally:
            realm.up()
        assert status.result().st_size == 100000
    assert (other.path / "closed").read_bytes() == b"y" * 100000
    log = realm.mds.log.read_text()
    assert log.count("bulkhead client evict") == 1 and "evicted" not in log
