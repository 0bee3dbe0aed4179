"""Faults in and around the MDS, and how far each may reach."""

import fcntl
import os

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
