"""What makes reading fast, and what that must not cost. These count; they do not time."""

import os
import random
import re
import subprocess
import sys

from harness import MIB, fsync_path, run, succeeded, wait_until, write_synced

FILE_BYTES = 16 << 10


def traffic(realm, mount, counter):
    """Summed over the mount's connections to the storage servers."""
    servers = {server.address for server in realm.servers}
    lines = succeeded(run("ss", "--tcp", "--info", "--numeric", "--processes", "--no-header",
                          "--oneline")).splitlines()
    return sum(int(count) for line in lines
               if f"pid={mount.pid}," in line and line.split()[4] in servers
               for count in re.findall(rf"\b{counter}:(\d+)", line))


def test_random_reads_fetch_little_more_than_they_ask_for(realm):
    rng = random.Random(1)
    data = rng.randbytes(48 * MIB)
    write_synced(realm.mnt / "file", data)
    mount = realm.mount()
    with open(mount.path / "file", "rb", 0) as file:
        for offset in rng.sample(range(len(data) - FILE_BYTES), 300):
            assert os.pread(file.fileno(), FILE_BYTES, offset) == data[offset:offset + FILE_BYTES]
    assert 1 <= traffic(realm, mount, "bytes_received") / (300 * FILE_BYTES) <= 2


def test_small_files_come_with_their_neighbours_once_several_are_read(realm):
    rng = random.Random(1)
    contents = [rng.randbytes(FILE_BYTES) for _ in range(600)]
    for index, content in enumerate(contents):
        (realm.mnt / str(index)).write_bytes(content)
    fsync_path(realm.mnt)
    mount = realm.mount()
    assert (mount.path / "0").read_bytes() == contents[0]
    assert traffic(realm, mount, "bytes_received") < 2 * FILE_BYTES

    for index in rng.sample(range(len(contents)), len(contents)):
        assert (mount.path / str(index)).read_bytes() == contents[index]
    requests = traffic(realm, mount, "bytes_sent") / 176
    assert 0 < requests < len(contents) / 3
    assert traffic(realm, mount, "bytes_received") < 2 * FILE_BYTES * len(contents)


def test_listing_ahead_of_a_walk_recalls_nobody(small_realm):
    realm = small_realm

    def counts():
        return [(client["recall_count"], client["lease_count"])
                for client in realm.json("client", "list")]

    for name in "abcd":
        (realm.mnt / name).mkdir()
        for index in range(50):
            (realm.mnt / name / str(index)).touch()
    fsync_path(realm.mnt)
    realm.remount()
    with open(realm.mnt / "c/0", "wb", 0) as busy:
        busy.write(b"first")
        walker = realm.mount().path
        assert os.listdir(walker) == list("abcd")
        assert [len(os.listdir(walker / name)) for name in "ab"] == [50, 50]
        wait_until(lambda: counts()[1][1] >= 199)  # all but the file that is being written
        assert counts()[0][0] == 0
        busy.write(b" and second")
        sizes = [entry.stat().st_size for entry in os.scandir(walker / "c")]
        assert sizes == [16] + [0] * 49


INTERRUPTED = """
import fcntl, os, signal, sys
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003)
with open(sys.argv[1], "r+b", 0) as file:
    for _ in range(300):
        fcntl.flock(file, fcntl.LOCK_EX)
        count = int(os.pread(file.fileno(), 10, 0))
        os.pwrite(file.fileno(), b"%d" % (count + 1), 0)
        fcntl.flock(file, fcntl.LOCK_UN)
signal.setitimer(signal.ITIMER_REAL, 0)
"""


def test_interrupts_that_come_too_late_stall_no_request(small_realm):
    realm = small_realm
    (realm.mnt / "count").write_text("0")
    programs = [subprocess.Popen([sys.executable, "-c", INTERRUPTED, realm.mnt / "count"])
                for _ in range(3)]
    try:
        assert [program.wait(120) for program in programs] == [0] * 3
    finally:
        for program in programs:
            program.kill()
    assert (realm.mnt / "count").read_text() == "900"
