"""A realm installed as docs/install.md says, with each daemon on a host of its own."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path
from typing import Any, Callable

import sandbox
from basics import Failure, wait_until
from daemon import BUG_REPORT, Daemon
from hosts import Host
from network import Network
from settings import DATA_SHARDS, MDS_COUNT, PARITY_SHARDS, Settings

VOLUME = "drill/data"
STORAGESET = "drill"
MDS_PORT = 7400
SERVER_PORT = 7401
POLL_SEC = 0.2
UPGRADE_SEC = 3.0


def write_config(path: Path, **keys: object) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{key} = {value}\n" for key, value in keys.items()))


def edit_config(path: Path, **keys: object) -> None:
    lines = [line.partition(" = ") for line in path.read_text().splitlines()]
    old: dict[str, object] = {key: value for key, _, value in lines if value}
    write_config(path, **(old | keys))


class Client(Daemon):
    def __init__(self, home: Path, prefix: list[str], patience_sec: float) -> None:
        self.host = Host(home.name, home / "mnt")
        super().__init__(home, [*prefix, "--state-directory", str(home / "data"), "--pid-file",
                                str(home / "pid"), VOLUME, str(self.host.mount)], patience_sec)

    def daemon_pid(self) -> int:
        return int((self.home / "pid").read_text())

    def crash(self) -> None:
        old = self.daemon_pid()
        os.kill(old, signal.SIGKILL)
        wait_until(f"{self.name} to heal", lambda: self.daemon_pid() != old, self.patience_sec)

    def upgrade(self) -> None:
        """It may be refused while the realm has other faults."""
        old = self.daemon_pid()

        def is_done() -> bool:
            assert self.process
            if self.daemon_pid() == old:
                self.process.send_signal(signal.SIGUSR2)
            return self.daemon_pid() != old
        wait_until(f"{self.name} to be upgraded", is_done, 2 * self.patience_sec, UPGRADE_SEC)

    def kill(self) -> None:
        super().kill()
        sandbox.detach(self.host.mount)


class Realm:
    def __init__(self, directory: Path, settings: Settings) -> None:
        self.directory = directory
        self.settings = settings
        mds = [f"mds-{n}" for n in range(MDS_COUNT)]
        servers = [f"server-{n}" for n in range(settings.servers)]
        clients = [f"client-{n}" for n in range(settings.mounts)]
        self.network = Network(["etcd", *mds, *servers, *clients, "fresh"])
        self.etcd_url = f"http://{self.network.addresses['etcd']}:2379"

        patience_sec = settings.patience_sec
        self.etcd = Daemon(directory / "etcd", [
            *self.network.enter("etcd"), "etcd", "--data-dir", str(directory / "etcd/data"),
            "--listen-client-urls", self.etcd_url, "--advertise-client-urls", self.etcd_url,
            "--heartbeat-interval", "20", "--election-timeout", "200"], patience_sec, False)
        self.mds = [Daemon(directory / name, self.command(name, "mds"), patience_sec)
                    for name in mds]
        self.servers = [Daemon(directory / name, self.command(name, "server"), patience_sec)
                        for name in servers]
        *self.clients, self.fresh = [
            Client(directory / name, self.command(name, "client"), patience_sec)
            for name in [*clients, "fresh"]]
        self.daemons = [self.etcd, *self.mds, *self.servers, *self.clients, self.fresh]
        self.mds_list = ", ".join(self.address(member) for member in self.mds)

    def command(self, host: str, kind: str) -> list[str]:
        return [*self.network.enter(host), str(self.settings.programs / f"bulkhead-{kind}"),
                "--config", str(self.directory / host / "config")]

    def address(self, daemon: Daemon) -> str:
        port = MDS_PORT if daemon in self.mds else SERVER_PORT
        return f"{self.network.addresses[daemon.name]}:{port}"

    def execute(self, *command: str | Path) -> "subprocess.CompletedProcess[str]":
        try:
            result = subprocess.run(command, capture_output=True, text=True, errors="replace",
                                    timeout=2 * self.settings.patience_sec)
        except subprocess.TimeoutExpired as error:
            raise Failure(str(error)) from None
        if result.returncode not in (0, 1) or BUG_REPORT.search(result.stderr):
            raise Failure(f"{command} gave status {result.returncode}: "
                          f"{result.stdout}{result.stderr}")
        return result

    def attempt(self, *words: str | Path) -> "subprocess.CompletedProcess[str]":
        return self.execute(self.settings.programs / "bulkhead", "--config",
                            self.directory / "config", *words)

    def run(self, *words: str | Path) -> str:
        result = self.attempt(*words)
        if result.returncode:
            raise Failure(f"bulkhead {' '.join(map(str, words))}: {result.stdout}{result.stderr}")
        return result.stdout

    def report(self, *words: str) -> Any:
        """None if the realm cannot answer just now."""
        result = self.attempt(*words, "--json")
        return None if result.returncode else json.loads(result.stdout)

    def install_mds(self) -> None:
        first = self.mds[0]
        self.run("realm", "init", self.directory, "--listen", self.address(first))
        edit_config(self.directory / "config", mds=self.mds_list)
        edit_config(first.home / "config", etcd=self.etcd_url, lease_ms=self.settings.lease_ms,
                    threads=2)
        self.etcd.home.mkdir()
        self.etcd.start()
        if (result := self.execute(*first.command, "--init")).returncode:
            raise Failure(result.stderr)
        first.start()
        for member in self.mds[1:]:
            self.run("mds", "add", first.home / "config", "--listen", self.address(member),
                     "--out", member.home)
            member.start()

    def install(self) -> None:
        self.install_mds()
        for server in self.servers:
            write_config(server.home / "config", listen=self.address(server), mds=self.mds_list,
                         credential="credential", target="data", threads=2, sweep_interval_sec=20,
                         scrub_bandwidth="1G")
            self.run("node", "add", server.name, "--out", server.home / "credential")
            server.start()
        self.await_report("all nodes to be up", ("node", "list"),
                          lambda nodes: all(node["state"] == "up" for node in nodes))
        self.run("storageset", "create", STORAGESET, "--ec", f"{DATA_SHARDS}+{PARITY_SHARDS}",
                 *(server.name for server in self.servers))
        self.run("storageset", "set", STORAGESET, f"grace_sec={self.settings.grace_sec}")
        self.run("tenant", "create", VOLUME.split("/")[0])
        # No cipher that authenticates, which would hide a wrong byte behind an error.
        self.run("volume", "create", VOLUME, "--storageset", STORAGESET, "--cipher", "aes-256-xts")
        self.await_mds()
        for client in (*self.clients, self.fresh):
            write_config(client.home / "config", mds=self.mds_list, credential="credential",
                         key_directory="keys", memory_limit="128M")
            self.run("volume", "credential", VOLUME, "--out", client.home / "credential")
            shutil.copytree(self.directory / "keys", client.home / "keys")
            client.host.mount.mkdir()
        for client in self.clients:
            client.start()

    def await_report(self, what: str, words: tuple[str, ...],
                     is_good: Callable[[Any], bool]) -> Any:
        reports = [None]

        def ask() -> bool:
            reports[0] = self.report(*words)
            return reports[0] is not None and is_good(reports[0])
        try:
            wait_until(what, ask, self.settings.patience_sec, POLL_SEC)
        except Failure as failure:
            raise Failure(f"{failure}; the last answer was {json.dumps(reports[0])}") from None
        return reports[0]

    def await_protection(self) -> None:
        self.await_report("all data to be protected", ("status",),
                          lambda status: bool(status["protected"]))

    def await_mds(self) -> Daemon:
        """Waits until every family is in sync on every MDS. Returns the volume's primary."""
        by_address = {self.address(member): member for member in self.mds}
        placement = self.await_report(
            "every MDS to be in sync", ("mds", "show", VOLUME),
            lambda found: set(found["in_sync"]) == set(by_address) and found["primary"] is not None
            and not found["short_families"] and not found["etcd_fault"])
        return by_address[placement["primary"]]

    def scrub(self, servers: list[Daemon]) -> None:
        """Returns when each has ended a scrub since this call, and has nothing left to mend."""
        for server in servers:
            self.run("node", "scrub", server.name, "--wait", "--timeout",
                     str(self.settings.patience_sec))
        self.await_report("damaged shards to be mended", ("target", "list"),
                          lambda targets: not any(target["damaged_shards"] for target in targets))

    def check_alive(self) -> None:
        for daemon in self.daemons:
            daemon.check_alive()

    def stop(self) -> None:
        """A clean exit is what makes LeakSanitizer look."""
        for daemon in reversed(self.daemons[1:]):
            if daemon.process:
                daemon.stop()
