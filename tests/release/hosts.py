"""Debian 12 hosts on one switch, each booted with its own systemd, sshd, files and namespaces.

    with site(workspace, ["admin", "mds1"]) as lan:
        lan["mds1"].sh("apt-get install -y ./bulkhead-cli_*.deb ./bulkhead-mds_*.deb etcd-server")
        lan["admin"].sh("ssh mds1 bulkhead --version")
        run(*lan.enter, "ssh", "-F", lan.ssh_config, "mds1", "true")        # from outside

Bulkhead is not installed. Its packages lie in /root, where commands start, and apt has all else
that they, etcd-server and python3 need. Each host has two empty drives, /mnt/nvme0 and /mnt/nvme1.
Nothing but the switch can be reached.
"""

import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import debian_root
from harness import BUG_REPORT, run, succeeded

SUBNET = "10.74.0"
ROLES = ("cli", "client", "server", "mds")
TOOLS = "openssh-server, openssh-client, iproute2, procps, python3"
DRIVES = ("nvme0", "nvme1")
JOURNAL_TAIL_LINES = 40
# systemd-nspawn keeps a directory for each host's name, which another test may use too.
MOUNT_ROOT = """
mount --mkdir -t tmpfs tmpfs /run/systemd/nspawn
mount -t overlay -o "$1" overlay "$2"
shift 2
exec "$@"
"""


def packages():
    return [file for role in ROLES for file in debian_root.debs().glob(f"bulkhead-{role}_*.deb")]


def shared_root():
    """What every host starts from. It is kept until the packages need something else."""
    needs = {need.strip() for file in packages()
             for need in succeeded(run("dpkg-deb", "--field", file, "Depends")).split(",")}
    wanted = ", ".join([TOOLS, *sorted(need for need in needs if not need.startswith("bulkhead"))])
    root = debian_root.KEPT / f"hosts-{hashlib.sha256(wanted.encode()).hexdigest()[:12]}"
    with open(debian_root.KEPT / "hosts.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            shutil.rmtree(root.with_suffix(".partial"), ignore_errors=True)
            with debian_root.fresh_host(root.with_suffix(".building")) as host:
                files = host.bring(debian_root.debs(), *(f"bulkhead-{role}" for role in ROLES))
                host.sh(f"""apt-get -qq update
                    apt-get -q satisfy -y --no-install-recommends \
                        -o Dpkg::Options::=--force-unsafe-io '{wanted}'
                    apt-get -q install -y --download-only {' '.join(files)} etcd-server
                    rm -r /srv/debs
                    : >/etc/machine-id""", debian_root.SLOW_SEC)
                succeeded(run("cp", "-a", "--link", host.root, root.with_suffix(".partial")))
            root.with_suffix(".partial").rename(root)
    return root


class Network:
    """A network namespace, which ends with this process at the latest."""

    def __init__(self):
        self.holder = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec cat"],
                                       stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.holder.stdout.readline()
        self.path = f"/proc/{self.holder.pid}/ns/net"
        self.enter = "nsenter", f"--net={self.path}"
        self.ip("link set lo up")

    def ip(self, *lines):
        succeeded(run(*self.enter, "ip", "-batch", "-", input="\n".join(lines)))

    def close(self):
        self.holder.communicate()


class Host(debian_root.Host):
    """Its root is an overlay, mounted where only it sees that."""

    def __init__(self, directory, lower, address):
        super().__init__(directory / "root")
        self.name, self.address, self.lower = directory.name, address, lower
        self.directory, self.console = directory, directory.with_suffix(".log")
        self.groups = [group.with_name(f"bulkhead-test-{os.getpid()}-{self.name}")
                       for group in self.groups]
        for part in ("root", "upper", "work", *DRIVES):
            (directory / part).mkdir(parents=True)
        self.network = Network()

    def path(self, inside):
        top = Path(f"/proc/{self.init}/root") if self.init else self.directory / "upper"
        return top / str(inside).lstrip("/")

    def write(self, inside, text, mode=0o644):
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        self.path(inside).write_text(text)
        self.path(inside).chmod(mode)

    def nspawn(self, *arguments):
        layers = f"lowerdir={self.lower},upperdir={self.directory}/upper," \
                 f"workdir={self.directory}/work"
        return ("setpriv", "--pdeathsig=TERM", "unshare", "--mount", "sh", "-ec",
                MOUNT_ROOT, "-", layers, self.root,
                *super().nspawn(f"--machine={self.name}", "--resolv-conf=off",
                                f"--network-namespace-path={self.network.path}",
                                *(f"--bind={self.directory / drive}:/mnt/{drive}"
                                  for drive in DRIVES),
                                *(word for word in arguments if word != "--private-network")))

    def run(self, script, timeout=300):
        return super().run(f"cd\n{script}", timeout)

    def journal(self):
        """Bulkhead's and etcd's lines, and the logs of the mounts."""
        return self.run("journalctl --no-pager --quiet --unit='bulkhead*' || true\n"
                        "cat /var/log/bulkhead/* || true").stdout

    def close(self):
        try:
            if self.container:
                self.power_off()
        finally:
            self.network.close()
            for group in self.groups:
                for directory, _, _ in os.walk(group, topdown=False):
                    os.rmdir(directory)


class Site(dict):
    """The hosts by name. A command after `enter` runs on their switch."""

    def __init__(self, directory, switch):
        super().__init__()
        self.enter = switch.enter
        self.key, self.ssh_config = directory / "id_ed25519", directory / "ssh_config"
        succeeded(run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.key))

    def furnish(self, host):
        # As Debian's installer leaves it: a host's own name is a loopback address.
        host.write("/etc/hostname", f"{host.name}\n")
        host.write("/etc/hosts", "127.0.0.1 localhost\n" + "".join(
            f"{'127.0.1.1' if other is host else other.address} {other.name}\n"
            for other in self.values()))
        host.write("/etc/resolv.conf", "")
        host.write("/etc/apt/apt.conf.d/90yes", 'APT::Get::Assume-Yes "true";\n')
        host.write("/root/.ssh/id_ed25519", self.key.read_text(), 0o600)
        host.write("/root/.ssh/authorized_keys", self.key.with_suffix(".pub").read_text())
        host.write("/root/.ssh/known_hosts", self.known_hosts(host))
        for file in packages():
            shutil.copy(file, host.path("/root"))

    @staticmethod
    def known_hosts(host):
        return "* " + (host.lower / "etc/ssh/ssh_host_ed25519_key.pub").read_text()

    def write_ssh_config(self):
        known = self.ssh_config.with_name("known_hosts")
        known.write_text(self.known_hosts(next(iter(self.values()))))
        self.ssh_config.write_text("".join(
            f"Host {host.name}\n  HostName {host.address}\n" for host in self.values())
            + f"Host *\n  User root\n  IdentityFile {self.key}\n  UserKnownHostsFile {known}\n"
            "  IdentitiesOnly yes\n  BatchMode yes\n")

    def check_journals(self):
        """Prints the end of each, which pytest shows on a failure, and looks for bug reports."""
        journals = {host.name: host.journal() for host in self.values() if host.init}
        for name, text in journals.items():
            own = [line for line in text.splitlines() if not re.search(r" etcd\[\d+\]", line)]
            print(f"--- {name}", *own[-JOURNAL_TAIL_LINES:], sep="\n")
        assert not [name for name, text in journals.items() if BUG_REPORT.search(text)]


@contextlib.contextmanager
def site(directory, names):
    """Hosts are powered off from the last to the first, so name the clients last."""
    lower = shared_root()
    with contextlib.ExitStack() as stack:
        switch = stack.enter_context(contextlib.closing(Network()))
        switch.ip("link add switch up type bridge", f"address add {SUBNET}.254/24 dev switch")
        lan = Site(directory, switch)
        for number, name in enumerate(names, 1):
            host = Host(directory / name, lower, f"{SUBNET}.{number}")
            lan[name] = stack.enter_context(contextlib.closing(host))
            for group in host.groups:
                group.mkdir()
            switch.ip(f"link add port{number} up master switch type veth "
                      f"peer name eth0 netns {host.network.holder.pid}")
            host.network.ip(f"address add {host.address}/24 dev eth0", "link set eth0 up")
        lan.write_ssh_config()
        for host in lan.values():
            lan.furnish(host)
            host.boot()
        stack.callback(lan.check_journals)
        yield lan
