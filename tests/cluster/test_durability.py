"""What fsync acknowledged stays, and a read gives the right bytes or an error."""

import errno
import itertools
import os
import random
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import KIB, MIB, PATIENCE_SEC, SMALL, edit_config, fsync_path, wait_until, write_synced

SIZES = (1, 4095, 4096, 4097, 70 * KIB, MIB + 1, 4 * MIB, 9 * MIB + 123)
UNIT = 4 * KIB
SHAPES = [pytest.param(SMALL, id="2+1"), pytest.param((), id="4+2", marks=pytest.mark.soak)]


def content(name, size):
    return random.Random(name).randbytes(size)


def fill(root, prefix="file", sizes=SIZES):
    """Commits each file by itself, so that there are chunks of every width."""
    files = {f"{prefix}-{size}": content(f"{prefix}-{size}", size) for size in sizes}
    for name, data in files.items():
        write_synced(root / name, data)
    return files


def check(root, files):
    assert [name for name, data in files.items() if (root / name).read_bytes() != data] == []


def check_right_or_eio(root, files):
    """Returns how many files failed."""
    failures = 0
    for name, data in files.items():
        try:
            with open(root / name, "rb", buffering=0) as file:
                for offset in range(0, len(data), MIB):
                    got = file.read(MIB)
                    same = got == data[offset:offset + len(got)] and len(got) > 0
                    assert same, f"wrong bytes in {name} at {offset}"
                    file.seek(offset + MIB)
        except OSError as error:
            assert error.errno == errno.EIO
            failures += 1
    return failures


class Writer:
    """Makes files and appends to one, and records each once fsync has acknowledged it."""

    def __init__(self, root, prefix):
        self.root = root
        self.prefix = prefix
        self.files = {}
        self.journal = b""
        self.done = threading.Event()

    def run(self):
        sizes = random.Random(self.prefix)
        with open(self.root / f"{self.prefix}-journal", "ab", buffering=0) as journal:
            while not self.done.is_set():
                name = f"{self.prefix}-{len(self.files)}"
                data = content(name, sizes.choice(SIZES[:-1]))
                write_synced(self.root / f"{name}.part", data)
                os.rename(self.root / f"{name}.part", self.root / name)
                fsync_path(self.root)
                self.files[name] = data
                journal.write(data[:5000])
                os.fsync(journal.fileno())
                self.journal += data[:5000]

    def await_more(self, job, count):
        goal = len(self.files) + count
        wait_until(lambda: len(self.files) >= goal or job.done())
        assert not job.done(), job.exception()

    def check(self):
        check(self.root, self.files)
        assert (self.root / f"{self.prefix}-journal").read_bytes().startswith(self.journal)


@pytest.mark.parametrize("shape", SHAPES)
def test_killing_everything_keeps_what_fsync_acknowledged(make_realm, shape):
    realm = make_realm(*shape)
    writers = []
    for turn in range(4):
        pair = [Writer(realm.mnt, f"turn{turn}-{index}") for index in range(2)]
        with ThreadPoolExecutor() as pool:
            jobs = [pool.submit(writer.run) for writer in pair]
            try:
                for writer, job in zip(pair, jobs):
                    writer.await_more(job, 2 + turn)
            finally:
                pids = [each.pid for each in (*realm.daemons, realm.client.supervisor)]
                for pid in random.Random(turn).sample(pids, len(pids)):
                    os.kill(pid, signal.SIGKILL)
        assert all(isinstance(job.exception(), OSError) for job in jobs)
        writers += pair
        realm.up()
        for writer in writers:
            writer.check()
        for partial in realm.mnt.glob("*.part"):
            data = partial.read_bytes()
            whole = len(data) // 4 * 4  # a shorter draw of the same seed agrees up to here
            assert data[:whole] == content(partial.stem, whole)


@pytest.mark.parametrize("shape", SHAPES)
def test_restarts_under_a_writer_cause_no_error(make_realm, shape):
    realm = make_realm(*shape)
    writer = Writer(realm.mnt, "steady")
    servers = realm.servers
    spare = servers[:len(servers) // 3]  # as many as there are parities
    with ThreadPoolExecutor() as pool:
        job = pool.submit(writer.run)
        try:
            for victims, end in (([realm.mds], "kill"), (spare, "kill"), (servers, "stop"),
                                 ([realm.mds], "stop"), ([realm.mds, *servers], "kill")):
                writer.await_more(job, 3)
                for victim in victims:
                    getattr(victim, end)()
                realm.up()
            writer.await_more(job, 3)
        finally:
            writer.done.set()
        job.result()
    realm.remount()
    writer.check()


@pytest.mark.parametrize("sizes", [pytest.param(SIZES[:-1], id="short"),
                                   pytest.param(SIZES, id="long", marks=pytest.mark.soak)])
def test_any_two_servers_may_be_dead(realm, sizes):
    files = fill(realm.mnt, sizes=sizes)
    realm.remount()
    for pair in itertools.combinations(realm.servers, 2):
        for server in pair:
            server.kill()
        reader = realm.mount()
        check(reader.path, files)
        assert reader.unmount() == 0
        realm.up()


def test_writes_with_two_servers_down_survive_the_loss_of_two_others(realm):
    for server in realm.servers[:2]:
        server.kill()
    files = fill(realm.mnt)
    realm.remount()
    for pair in (realm.servers[2:4], realm.servers[4:]):
        for server in pair:
            server.kill()
        check(realm.mount().path, files)
        realm.up()


def flip_bytes(server, spare_headers):
    """Damages every block that the server has stored."""
    packs = list(server.data.rglob("*.pack"))
    assert packs
    for pack in packs:
        with open(pack, "r+b") as file:
            for offset in range(0, pack.stat().st_size, UNIT):
                block = os.pread(file.fileno(), UNIT, offset)
                if any(block) and not (spare_headers and block.startswith(b"BKHR")):
                    at = random.Random(offset).randrange(len(block))
                    os.pwrite(file.fileno(), bytes([block[at] ^ 1]), offset + at)
            os.fsync(file.fileno())


@pytest.mark.parametrize("cipher", ["aes-256-xts", "aes-256-gcm"])
def test_flipped_bytes_are_decoded_around_or_reported(make_realm, cipher):
    realm = make_realm("--cipher", cipher)
    files = fill(realm.mnt)
    realm.down()
    flip_bytes(realm.servers[0], spare_headers=True)
    flip_bytes(realm.servers[3], spare_headers=False)
    realm.up()
    check(realm.mnt, files)

    flip_bytes(realm.servers[4], spare_headers=True)
    flip_bytes(realm.servers[1], spare_headers=True)
    edit_config(realm.config, read_timeout_sec=1)  # only now, when a slow read may fail too
    realm.remount()
    assert check_right_or_eio(realm.mnt, files) > 0


def test_three_dead_servers_give_eio_until_one_returns(realm):
    files = fill(realm.mnt, sizes=SIZES[:-1])
    edit_config(realm.config, read_timeout_sec=1)
    realm.remount()
    for server in realm.servers[:3]:
        server.kill()
    assert check_right_or_eio(realm.mnt, files) > 0
    realm.up()
    wait_until(lambda: check_right_or_eio(realm.mnt, files) == 0)


@pytest.mark.parametrize("flags", [[], ["iflag=direct"]], ids=["cached", "direct"])
def test_a_signal_ends_a_read_that_waits_for_frozen_servers(make_realm, flags):
    realm = make_realm(*SMALL)
    edit_config(realm.config, read_timeout_sec=3600)
    files = {"file": content("file", 9 * MIB)}
    write_synced(realm.mnt / "file", files["file"])
    realm.remount()
    for server in realm.servers:
        server.freeze()
    try:
        path = realm.mnt / "file"
        reader = subprocess.Popen(["dd", f"if={path}", "of=/dev/null", "bs=1M", *flags])
        wait_until(lambda: os.path.realpath(f"/proc/{reader.pid}/fd/0") == str(path) and
                   Path(f"/proc/{reader.pid}/stat").read_text().split()[2] in "SD")
        with pytest.raises(subprocess.TimeoutExpired):
            reader.wait(0.5)
        reader.terminate()
        assert reader.wait(PATIENCE_SEC) == -signal.SIGTERM
    finally:
        for server in realm.servers:
            server.thaw()
    check(realm.mnt, files)
