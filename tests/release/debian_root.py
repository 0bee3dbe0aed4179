"""Fresh Debian 12 hosts in directories, and the packages to install there.

    with fresh_host(directory) as host:
        host.install(*host.bring(debs(), "bulkhead-cli"), "man-db")     # with this host's network
        host.boot()                                                     # systemd, and no network
        assert "1.0.0" in host.sh("bulkhead --version")
"""

import contextlib
import fcntl
import functools
import os
import shutil
import signal
import subprocess
from pathlib import Path

from harness import run, succeeded, wait_until

TOP = Path(__file__).resolve().parents[2]
KEPT = Path(os.environ.get("BULKHEAD_ENVS") or TOP / "build-release").resolve()
SLOW_SEC = 3000
SHUTDOWN_SEC = 120
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def mirror():
    found = succeeded(run("apt-get", "indextargets", "--format", "$(REPO_URI)",
                          "Origin: Debian", "Codename: bookworm")).split()
    assert found, "apt knows no source of Debian 12: add one, and run apt-get update"
    return found[0]


def pristine_root():
    """Debian's minimal system and systemd. It is made once, so change only copies of it."""
    root, partial = KEPT / "debian-12", KEPT / "debian-12.partial"
    KEPT.mkdir(parents=True, exist_ok=True)
    with open(KEPT / "debian-12.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            shutil.rmtree(partial, ignore_errors=True)
            succeeded(run("unshare", "--mount", "debootstrap", "--variant=minbase",
                          "--include=systemd,systemd-sysv,dbus", "bookworm", partial, mirror(),
                          timeout=SLOW_SEC))
            partial.rename(root)
    return root


@functools.cache
def debs(suffix=""):
    """The directory of this checkout's packages, or $BULKHEAD_DEBS. A suffix makes them newer."""
    if not suffix and os.environ.get("BULKHEAD_DEBS"):
        return Path(os.environ["BULKHEAD_DEBS"]).resolve()
    out = TOP / f"build-package/debs{suffix}"
    succeeded(run(TOP / "tools/package", out, timeout=SLOW_SEC,
                  env={**os.environ, "BULKHEAD_VERSION_SUFFIX": suffix,
                       "DEB_BUILD_OPTIONS": "noautodbgsym"}))
    return out


def own_control_groups():
    """This process's directory in each hierarchy that systemd manages."""
    paths = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    top = Path("/sys/fs/cgroup")
    places = {"": top if (top / "cgroup.procs").exists() else top / "unified",
              "name=systemd": top / "systemd"}
    return [place / paths[name].lstrip("/") for name, place in places.items()
            if name in paths and place.exists()]


class Host:
    def __init__(self, root):
        self.root = root
        self.console = root.with_suffix(".log")
        self.groups = [group / f"bulkhead-test-{os.getpid()}-{root.name}"
                       for group in own_control_groups()]
        self.container = None
        self.init = None

    def path(self, inside):
        return self.root / str(inside).lstrip("/")

    def nspawn(self, *arguments):
        """Its systemd gets control groups of its own, whether or not this machine has a systemd."""
        enter = "".join(f"echo $$ >'{group}/cgroup.procs'; " for group in self.groups)
        # Hosts of one name would otherwise share their state there.
        enter += "mount --mkdir -t tmpfs tmpfs /run/systemd/nspawn; "
        return ("unshare", "--mount", "sh", "-ec", enter + 'exec "$@"', "-", "systemd-nspawn",
                "--quiet", "--register=no", "--keep-unit", "--link-journal=no", "--console=pipe",
                "--bind=/dev/fuse", "--capability=CAP_IPC_LOCK", f"--directory={self.root}",
                *arguments)

    def run(self, script, timeout=300):
        """Once it is booted, each script is a service, and systemd kills what that leaves."""
        shell = ("env", "-i", f"PATH={PATH}", "HOME=/root", "LANG=C.UTF-8",
                 "DEBIAN_FRONTEND=noninteractive", "bash", "-euo", "pipefail", "-s")
        if self.init:
            command = ("nsenter", "--all", f"--target={self.init}", "systemd-run", "--quiet",
                       "--pipe", "--wait", "--collect", *shell)
        else:
            command = self.nspawn("--as-pid2", "--bind-ro=/etc/hosts", "--resolv-conf=copy-host",
                                  *shell)
        return run(*command, input=f"{{\n{script}\n}} </dev/null", timeout=timeout)

    def sh(self, script, timeout=300):
        result = self.run(script, timeout)
        assert result.returncode == 0, f"{script}\n{result.stdout[-4000:]}\n{result.stderr[-4000:]}"
        return result.stdout

    def bring(self, directory, *names):
        """Copies packages in, and gives their paths there."""
        self.path("/srv/debs").mkdir(exist_ok=True)
        files = [file for name in names for file in directory.glob(f"{name}_*.deb")]
        assert len(files) == len(names), f"{directory} must have one each of {names}"
        for file in files:
            shutil.copy(file, self.path("/srv/debs"))
        return [f"/srv/debs/{file.name}" for file in files]

    def install(self, *packages):
        update = "" if self.init else "apt-get -qq update\n"
        return self.sh(f"{update}apt-get -q install -y --no-install-recommends "
                       f"-o Dpkg::Options::=--force-unsafe-io {' '.join(packages)}", SLOW_SEC)

    def boot(self):
        with open(self.console, "a") as console:
            self.container = subprocess.Popen(
                self.nspawn("--boot", "--private-network", "--capability=CAP_NET_ADMIN"),
                stdin=subprocess.DEVNULL, stdout=console, stderr=console)
        self.init = wait_until(self.find_init)
        self.run("systemctl is-system-running --wait")

    def find_init(self):
        assert self.container.poll() is None, self.console.read_text()
        pid = self.container.pid
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            with contextlib.suppress(OSError):
                if (Path(f"/proc/{child}/comm").read_text() == "systemd\n"
                        and Path(f"/proc/{child}/root/run/dbus/system_bus_socket").exists()):
                    return int(child)
        return None

    def power_off(self):
        self.container.terminate()  # systemd-nspawn asks for an orderly shutdown
        try:
            self.container.wait(SHUTDOWN_SEC)
        except subprocess.TimeoutExpired:
            os.kill(self.init or self.container.pid, signal.SIGKILL)
            self.container.wait()
            raise
        finally:
            self.container = self.init = None


@contextlib.contextmanager
def fresh_host(root):
    host = Host(root)
    succeeded(run("cp", "-a", pristine_root(), root, timeout=SLOW_SEC))
    for group in host.groups:
        group.mkdir()
    try:
        yield host
    finally:
        try:
            if host.container:
                host.power_off()
        finally:
            for group in host.groups:
                for directory, _, _ in os.walk(group, topdown=False):
                    os.rmdir(directory)
            run("chattr", "-R", "-i", root / "mnt")  # what `mount --guard` leaves
            shutil.rmtree(root)
