"""Real realms for tests. $BULKHEAD_BIN names the programs' directory (default build/bin).

    def test_two_hosts(make_realm):             # or the fixture `realm`, which has the defaults
        realm = make_realm("--cipher", "aes-256-gcm", mds={"lease_ms": 2000})
        other = realm.mount()                   # a second client of demo/data
        (realm.mnt / "a").write_text("x")
        realm.servers[0].kill()                 # likewise realm.mds, realm.client and `other`
        assert (other.path / "a").read_text() == "x"
        realm.up()                              # starts whatever is not running
        other.crash()                           # kills the daemon alone, and the mount heals

With make_realm("--mds", "3") there are also realm.all_mds and realm.etcd; realm.primary() is the
MDS that serves demo/data just now, and realm.primary(None) the one that serves the realm.

realm.metrics("server-0") (or "mds-0", "client"), realm.servers[0].metrics() and other.metrics()
scrape a daemon, and give the Samples of scraping.py.

In the guest of tests/vm/with-module, realm.mount("--kernel") goes through bulkhead.ko. There
$BULKHEAD_TEST_KERNEL=1 makes that of every second mount, starting with realm.mnt.

The fixtures in conftest.py take everything down afterwards, and fail the test if any daemon's log
has a sanitizer report or a failed assertion.
"""

import contextlib
import fnmatch
import json
import os
import re
import select
import signal
import socket
import subprocess
import time
from pathlib import Path

import janitor
from scraping import scrape

BIN = Path(os.environ.get("BULKHEAD_BIN") or Path(__file__).parents[2] / "build/bin").resolve()
KIB = 1 << 10
MIB = 1 << 20
IN_GUEST = "BULKHEAD_TEST_GUEST" in os.environ
MIXES_KERNEL = os.environ.get("BULKHEAD_TEST_KERNEL") == "1"
PATIENCE_SEC = 300 if IN_GUEST else 60
SMALL = ("--servers", "3", "--ec", "2+1")
METRICS_PORTS = "127.0.0.1:6000-6999"
SPARE_PORTS = iter(range(8000, 10000))
BUG_REPORT = re.compile(r"Sanitizer|runtime error:|error: bug: |-CRITICAL \*\*")


def wait_until(condition, timeout=PATIENCE_SEC):
    """Polls `condition` and returns its first true result."""
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, f"still false after {timeout} s"
        # Many conditions start a program, and asking without a rest would take a whole core.
        time.sleep(min(0.02 + waited / 8, 0.25))
    return result


def run(*command, **options):
    """Runs any program to its end and returns the CompletedProcess, with its output as text."""
    result = subprocess.run(command, capture_output=True, text=True, errors="replace",
                            **{"timeout": PATIENCE_SEC, **options})
    assert not BUG_REPORT.search(result.stderr), result.stderr
    return result


def succeeded(result):
    """The output of a program that must have succeeded."""
    assert result.returncode == 0, f"{result.args}: {result.stderr}"
    return result.stdout


def refused(result):
    """The one line of a program that must have failed, and not by a signal."""
    assert result.returncode > 0, f"{result.args} gave {result.returncode}: {result.stdout}"
    assert len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


def bulkhead(*arguments, **options):
    return run(BIN / "bulkhead", *arguments, **options)


def is_mounted(path):
    """Never touches the mount, so it cannot block."""
    return Path(path) in janitor.mounts()


def is_kernel_mount(path):
    return Path(path) in janitor.mounts([janitor.KERNEL_TYPE])


def unmount(path):
    command = ("umount", "--no-canonicalize") if is_kernel_mount(path) else ("fusermount3", "-u")
    succeeded(run(*command, path))


def kernel_counters(path):
    """The bytes that a kernel mount has moved each way, named as in docs/reference/kernel.md."""
    entries = re.split(r"^(?=device |no device )", Path("/proc/self/mountstats").read_text(),
                       flags=re.M)
    entry, = (entry for entry in entries if f" mounted on {path} with fstype " in entry)
    return {name: int(value)
            for name, value in re.findall(r"\b((?:read|written)\w*)[:=\s]+(\d+)", entry)}


def fsync_path(path):
    """On a mount's root, this commits all that the client has buffered."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def write_synced(path, data):
    with open(path, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def free_address():
    """A new one each time, which neither a connection nor `local up` can take meanwhile."""
    while True:
        port = next(SPARE_PORTS)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return f"127.0.0.1:{port}"


def disk_bytes(directory, pattern="*"):
    """The space that each matching file below `directory` takes. Files may vanish meanwhile."""
    found = {}
    for parent, _, names in os.walk(directory):
        for name in fnmatch.filter(names, pattern):
            with contextlib.suppress(FileNotFoundError):
                found[Path(parent, name)] = Path(parent, name).stat().st_blocks * 512
    return found


def read_config(path):
    lines = [line.split("=", 1) for line in path.read_text().splitlines() if "=" in line]
    return {key.strip(): value.strip() for key, value in lines}


def edit_config(path, **keys):
    path.write_text("".join(f"{k} = {v}\n" for k, v in {**read_config(path), **keys}.items()))


class Process:
    """Signals for whatever has a `pid`. Each method returns once the signal has taken effect."""

    def states(self):
        states = set()
        for stat in Path(f"/proc/{self.pid}/task").glob("*/stat"):
            with contextlib.suppress(OSError):
                states.add(stat.read_text().rpartition(") ")[2][0])
        return states

    def running(self):
        return self.pid is not None and bool(self.states() - {"Z", "X"})

    def _end(self, number):
        handle = os.pidfd_open(self.pid)
        try:
            signal.pidfd_send_signal(handle, number)
            assert select.select([handle], [], [], PATIENCE_SEC)[0], "it did not exit"
        finally:
            os.close(handle)

    def kill(self):
        self._end(signal.SIGKILL)

    def stop(self):
        self._end(signal.SIGTERM)

    def freeze(self):
        os.kill(self.pid, signal.SIGSTOP)
        wait_until(lambda: not self.states() & {"R", "S"})

    def thaw(self):
        os.kill(self.pid, signal.SIGCONT)


class Pid(Process):
    def __init__(self, pid):
        self.pid = pid


class Client(Process):
    """A mount's daemon, which its supervisor replaces."""

    @property
    def supervisor(self):
        status = Path(f"/proc/{self.pid}/status").read_text()
        return Pid(int(re.search(r"^PPid:\s*(\d+)", status, re.M)[1]))

    def kill(self):
        """As if its host died: the supervisor goes too."""
        supervisor = self.supervisor
        if Path(f"/proc/{supervisor.pid}/comm").read_text() == "bulkhead-super\n":
            supervisor.kill()
        super().kill()

    def crash(self, number=signal.SIGKILL):
        """Returns once the next daemon serves."""
        old = self.pid
        os.kill(old, number)
        wait_until(lambda: self.pid != old)


class Daemon(Process):
    """One that `local up` runs. Realm.up starts it again."""

    def __init__(self, home):
        self.name = home.name
        self.home = home
        self.data = home / "data"
        self.log = home / "log"
        self.config = home / "config"

    @property
    def pid(self):
        path = self.home / "pid"
        return int(path.read_text()) if path.exists() else None

    def packs(self):
        """The space that each of a server's pack files takes."""
        return disk_bytes(self.data, "*.pack")

    @property
    def address(self):
        keys = read_config(self.config)
        return keys.get("advertise", keys["listen"])

    @property
    def metrics_address(self):
        return read_config(self.config)["metrics_listen"]

    def metrics(self):
        return scrape(self.metrics_address)


class LocalClient(Client, Daemon):
    pass


class Child(Process):
    """A program that the test itself runs in the foreground, with its output in `log`."""

    def __init__(self, log, *command):
        self.log = log
        with open(log, "ab") as output:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output,
                                            stderr=output, start_new_session=True)

    @property
    def pid(self):
        return self.process.pid

    def wait_until(self, condition):
        """As wait_until, but fails at once if the program ends."""
        wait_until(lambda: condition() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def wait(self):
        """Its exit status."""
        return self.process.wait(PATIENCE_SEC)


class Mount(Client, Child):
    """A client of its own, mounted at `path`."""

    def __init__(self, config, volume, path, *options, programs=BIN, name=None):
        self.path = path
        path.mkdir(exist_ok=True)
        name = name or path.name
        self.pid_file = path.with_name(name + ".pid")
        self.pid_file.unlink(missing_ok=True)
        super().__init__(path.with_name(name + ".log"), programs / "bulkhead", "--config", config,
                         "mount", "--foreground", "--pid-file", self.pid_file, *options, volume,
                         path)
        self.wait_until(self.pid_file.exists)

    @property
    def pid(self):
        return int(self.pid_file.read_text())

    @property
    def metrics_address(self):
        """From the log, so that asking is no call on the mount."""
        return re.findall(r"serving metrics at http://(\S+)/metrics", self.log.read_text())[-1]

    def metrics(self):
        return scrape(self.metrics_address)

    def unmount(self):
        """Waits for the client to drain, and returns its exit status."""
        unmount(self.path)
        return self.wait()


class Realm:
    """A realm of `local up`. Its own client has demo/data mounted at `mnt`."""

    def __init__(self, directory):
        self.directory = directory
        self.config = directory / "config"
        self.mnt = directory / "mnt"
        self.mds = Daemon(directory / "mds-0")
        self.etcd = Daemon(directory / "etcd")
        self.client = LocalClient(directory / "client")
        self.mounts = []

    @property
    def servers(self):
        count = len(list(self.directory.glob("server-*")))
        return [Daemon(self.directory / f"server-{index}") for index in range(count)]

    @property
    def all_mds(self):
        count = len(list(self.directory.glob("mds-*")))
        return [Daemon(self.directory / f"mds-{index}") for index in range(count)]

    @property
    def daemons(self):
        etcd = [self.etcd] if self.etcd.home.exists() else []
        return [*etcd, *self.all_mds, *self.servers, self.client]

    def primary(self, volume="demo/data"):
        """The MDS that etcd names for the volume, or with None for the realm."""
        address = self.json("mds", "show", *[volume] if volume else [])["primary"]
        return next(mds for mds in self.all_mds if mds.address == address)

    def metrics(self, name):
        return Daemon(self.directory / name).metrics()

    def in_sync(self):
        """Whether etcd is in order and every family has all its copies."""
        state = self.json("mds", "show")
        return not state.get("etcd_fault") and not state.get("short_families")

    def run(self, *arguments):
        """Runs `bulkhead` on this realm and returns the CompletedProcess."""
        return bulkhead(*arguments, env={**os.environ, "BULKHEAD_CONFIG": str(self.config)})

    def cli(self, *arguments):
        """The output of a command that must succeed."""
        return succeeded(self.run(*arguments))

    def json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json"))

    def refuses(self, *arguments):
        """The one line of a command that must fail."""
        return refused(self.run(*arguments))

    def up(self, *options):
        said = self.cli("local", "up", self.directory, *options)
        if MIXES_KERNEL and not is_kernel_mount(self.mnt):
            self.remount_in_kernel()
        return said

    def remount_in_kernel(self):
        """`local up` mounts through FUSE, but takes this client for its own."""
        self.unmount()
        client = Child(self.client.log, BIN / "bulkhead-client", "--config", self.config,
                       "--state-directory", self.client.data, "--metrics",
                       self.client.metrics_address, "--pid-file", self.client.home / "pid",
                       "--kernel", "demo/data", self.mnt)
        client.wait_until(self.client.running)

    def down(self):
        """Also unmounts those of `mount`."""
        self.cli("local", "down", self.directory)

    def unmount(self):
        """Unmounts `mnt` and waits for its client to drain."""
        supervisor = self.client.supervisor
        unmount(self.mnt)
        wait_until(lambda: not self.client.running() and not supervisor.running())

    def remount(self):
        """Gives `mnt` a new client, with nothing cached."""
        self.unmount()
        self.up()

    def mount(self, *options, volume="demo/data", config=None):
        """Another client, as if on another host. `options` are those of `bulkhead mount`."""
        path = self.directory.with_name(f"{self.directory.name}-mount-{len(self.mounts)}")
        if MIXES_KERNEL and len(self.mounts) % 2 and "--kernel" not in options:
            options += ("--kernel",)
        if "--metrics" not in options:
            options += ("--metrics", METRICS_PORTS)
        self.mounts.append(Mount(config or self.config, volume, path, *options))
        return self.mounts[-1]
