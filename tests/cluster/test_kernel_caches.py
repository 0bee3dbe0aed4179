"""The kernel's caches and queues in awkward moments."""

import contextlib
import errno
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import (MIB, SMALL, Mount, edit_config, fsync_path, read_config, run, succeeded,
                     write_synced)
from syscalls import as_user, outcome


@pytest.fixture
def realm(small_realm):
    return small_realm


@pytest.fixture
def script():
    """Starts Python code that says when it has reached each input()."""
    processes = []

    def start(code, *arguments):
        processes.append(subprocess.Popen([sys.executable, "-u", "-c", code, *arguments], bufsize=1,
                                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()


def go_on(process):
    process.stdin.write("\n")


CROSSER = """
import mmap, os, sys
own, other = os.open(sys.argv[1], os.O_RDWR), os.open(sys.argv[2], os.O_RDONLY)
input("\\n")
mapping = mmap.mmap(own, 4096)
mapping[:4] = b"kept"
input("\\n")
for index in range(200):
    os.posix_fadvise(other, index << 20, 4096, os.POSIX_FADV_WILLNEED)
mapping.flush()
"""


def test_crossed_read_ahead_does_not_block_write_back(realm, script):
    other = realm.mount()
    for name in "ab":
        with open(realm.mnt / name, "wb") as file:
            file.truncate(200 * MIB)
    crossers = [script(CROSSER, realm.mnt / "a", realm.mnt / "b"),
                script(CROSSER, other.path / "b", other.path / "a")]
    for crosser in crossers:
        crosser.stdout.readline()
    for crosser in crossers:
        go_on(crosser)
        crosser.stdout.readline()
    realm.mds.freeze()
    for crosser in crossers:
        go_on(crosser)
    time.sleep(0.3)
    realm.mds.thaw()
    assert [crosser.wait(30) for crosser in crossers] == [0, 0]
    assert [(realm.mnt / name).open("rb").read(4) for name in "ab"] == [b"kept"] * 2


class Relay:
    """Carries connections to `address` while `flowing` is set."""

    def __init__(self, address):
        host, port = address.rsplit(":", 1)
        self.target = (host, int(port))
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.flowing = threading.Event()
        self.flowing.set()
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                ends = [self.listener.accept()[0], socket.create_connection(self.target)]
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self.carry, args=pair, daemon=True).start()

    def carry(self, source, sink):
        with contextlib.suppress(OSError):
            while (data := source.recv(65536), self.flowing.wait())[0]:
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


MAPPER = """
import mmap, os, sys
dirty_pages = {"dirty": 1, "capped": 400}.get(sys.argv[2], 0)
mapping = mmap.mmap(os.open(sys.argv[1], os.O_RDWR if dirty_pages else os.O_RDONLY), 0,
                    access=mmap.ACCESS_WRITE if dirty_pages else mmap.ACCESS_READ)
mapping[24 << 20]
for page in range(dirty_pages):
    mapping[page * 8192] = 1
input("\\n")
print(chr(mapping[int(sys.argv[3])]))
"""


@pytest.mark.parametrize("obstacle", ["dirty", "capped", "locked"])
def test_a_host_that_is_cut_off_shows_no_stale_page(make_realm, script, obstacle):
    """The obstacle is an earlier page of the file, on which dropping its pages must wait."""
    realm = make_realm(*SMALL, mds={"lease_ms": 2000})
    relay = Relay(read_config(realm.config)["mds"])
    config = realm.config.with_name("relayed")
    config.write_text(realm.config.read_text())
    edit_config(config, mds=relay.address)
    path = realm.mount(config=config).path / "file"
    write_synced(realm.mnt / "file", b"o" * (32 * MIB))
    if obstacle == "capped":  # more dirty pages than either cap lets a client buffer
        realm.cli("volume", "set", "demo/data", "--max-bandwidth", "8M", "--max-metadata-ops", "10")
        time.sleep(2)
    blocker = script(MAPPER, path, "clean", "0")
    blocker.stdout.readline()
    reader = script(MAPPER, path, obstacle, str(24 * MIB))
    reader.stdout.readline()

    relay.flowing.clear()
    try:
        if obstacle == "locked":
            for server in realm.servers:
                server.freeze()
            go_on(blocker)
        with open(realm.mnt / "file", "r+b", 0) as file:
            os.pwrite(file.fileno(), b"n", 24 * MIB)
        go_on(reader)
        time.sleep(0.5)
    finally:
        for server in realm.servers:
            server.thaw()
        relay.flowing.set()
    # A mapping that lost stores in the eviction gets SIGBUS.
    assert reader.stdout.readline() == ("n\n" if obstacle == "locked" else "")
    relay.listener.close()


def test_a_revoked_acl_grants_nothing(realm):
    other = realm.mount().path
    write_synced(realm.mnt / "file", b"secret")
    succeeded(run("setfacl", "-m", "u:1001:r,o:-", realm.mnt / "file"))
    with open(other / "file"):
        assert as_user(1001, (other / "file").read_text) == "secret"
        time.sleep(1.3)  # the attributes time out, and the ACL does not
        succeeded(run("setfacl", "-m", "u:1001:-", realm.mnt / "file"))
        os.rename(realm.mnt / "file", realm.mnt / "moved")
        assert as_user(1001, (other / "moved").read_text) == os.strerror(errno.EACCES)


def test_clearing_setgid_undoes_no_chmod(realm):
    """The truncation is prepared under a lease that the chmod, if it goes first, recalls."""
    other = realm.mount().path / "file"
    here = realm.mnt / "file"
    for _ in range(4):
        other.write_text("text")
        other.chmod(0o2666)
        fsync_path(other)
        with open(here, "r+b", 0) as file, ThreadPoolExecutor() as pool:
            assert here.stat().st_mode == other.stat().st_mode
            realm.mds.freeze()
            calls = [pool.submit(other.chmod, 0o600)]
            time.sleep(0.05)
            calls.append(pool.submit(as_user, 1234, lambda: file.truncate(1)))
            time.sleep(0.15)
            realm.mds.thaw()
            assert [call.result() for call in calls] == [None, 1]
        assert other.stat().st_mode & 0o7777 == 0o600


def test_a_client_that_lost_its_path_leaves_the_next_mount_alone(realm):
    old = realm.mount()
    with open(old.path / "file", "wb", 0) as file:
        file.write(b"buffered")
        succeeded(run("umount", "--lazy", old.path))
        new = Mount(realm.config, "demo/data", old.path, name="new")
        old.stop()
        outcome(file.close)
    assert (new.path / "file").read_bytes() == b"buffered"
    assert new.unmount() == 0


def test_a_directory_that_another_host_moved_can_be_moved_on(realm):
    hosts = [realm.mnt, realm.mount().path]
    for name in ("new/job/output", "running", "done"):
        (hosts[0] / name).mkdir(parents=True)
    route = ["new", "running", "done", "running", "done", "new", "done", "running", "new"] * 2
    assert (hosts[1] / "new/job/output").is_dir()
    for step, (old, new) in enumerate(zip(route, route[1:])):
        os.rename(hosts[step % 2] / old / "job", hosts[step % 2] / new / "job")
    assert [os.listdir(root / "new/job") for root in hosts] == [["output"]] * 2


RACER = """
import contextlib, os, sys
os.chdir(sys.argv[1])
for _ in range(int(sys.argv[2])):
    open("lock", "w").close()
    with contextlib.suppress(FileNotFoundError):
        os.unlink("lock")
    open(str(os.getpid()), "w").close()
    os.rename(str(os.getpid()), "latest")
    open("latest").read()
"""


@pytest.mark.parametrize("rounds", [50, pytest.param(200, marks=pytest.mark.soak)])
def test_names_that_come_and_go_give_no_estale(realm, script, rounds):
    roots = [realm.mnt, realm.mount().path, realm.mount().path]
    racers = [script(RACER, root, str(rounds)) for root in roots]
    assert [racer.wait(120) for racer in racers] == [0, 0, 0]
