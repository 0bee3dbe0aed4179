"""A mount whose process, or whose queue at the MDS, has run out of room."""

import os
import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import MIB, SMALL, disk_bytes, wait_until, write_synced
from syscalls import outcome

MDS_WAITING_REQUESTS = 2048


def test_a_lack_of_descriptors_stores_no_partial_stripes(realm):
    def stored_bytes():
        return sum(disk_bytes(realm.directory, "*.pack").values())

    mount = realm.mount()
    before = stored_bytes()
    usual = resource.prlimit(mount.pid, resource.RLIMIT_NOFILE)
    taken = {int(name) for name in os.listdir(f"/proc/{mount.pid}/fd")}
    free = [fd for fd in range(len(taken) + 9) if fd not in taken]
    resource.prlimit(mount.pid, resource.RLIMIT_NOFILE, (free[3], usual[1]))
    data = os.urandom(4 * MIB)
    with ThreadPoolExecutor() as pool:
        written = pool.submit(write_synced, mount.path / "file", data)
        try:
            wait_until(lambda: "will keep trying" in mount.log.read_text())
            assert "ulimit -n" in mount.log.read_text()
            assert stored_bytes() == before
        finally:
            resource.prlimit(mount.pid, resource.RLIMIT_NOFILE, usual)
        written.result()
    assert (realm.mnt / "file").read_bytes() == data


def test_more_calls_wait_for_a_lease_than_the_mds_queues(make_realm):
    realm = make_realm(*SMALL, mds={"lease_ms": 120000, "client_timeout_ms": 120000})
    holder = realm.mount()
    (holder.path / "file").write_bytes(b"old")
    results = []
    with open(realm.mnt / "file", "rb", 0) as file:
        write_synced(holder.path / "file", b"new")
        holder.freeze()
        readers = [threading.Thread(
            target=lambda: results.append(outcome(os.pread, file.fileno(), 3, 0)))
            for _ in range(MDS_WAITING_REQUESTS + 20)]
        try:
            for reader in readers:
                reader.start()
            tasks = Path(f"/proc/{realm.client.pid}/task")
            wait_until(lambda: results or len(os.listdir(tasks)) > len(readers))
            time.sleep(0.5)
        finally:
            holder.thaw()
        for reader in readers:
            reader.join()
    assert results == [b"new"] * len(readers)
