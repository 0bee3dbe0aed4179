"""A local realm for the benchmarks beside this file."""

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import Any, Callable, Iterator

PATIENCE_SEC = 600


def run(*words: str | Path) -> str:
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True,
                          timeout=PATIENCE_SEC).stdout


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SEC
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the realm did not recover")
        time.sleep(0.05)


class Realm:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.mnt = directory / "mnt"

    def cli(self, *words: str | Path) -> str:
        return run("bulkhead", "--config", self.directory / "config", *words)

    def report(self, *words: str) -> Any:
        return json.loads(self.cli(*words, "--json"))

    def up(self, *options: str) -> None:
        run("bulkhead", "local", "up", self.directory, *options)

    def mend(self) -> None:
        self.up()
        self.cli("status", "--wait")

    def remount(self) -> None:
        """Starts whatever else is not running too."""
        run("umount", self.mnt)
        self.up()

    def signal(self, daemon: str, number: int) -> None:
        """After SIGKILL, waits until it has died."""
        handle = os.pidfd_open(int((self.directory / daemon / "pid").read_text()))
        signal.pidfd_send_signal(handle, number)
        if number == signal.SIGKILL:
            select.select([handle], [], [], PATIENCE_SEC)
        os.close(handle)

    def primary(self) -> str:
        address = self.report("mds", "show", "demo/data")["primary"]
        return next(config.parent.name for config in self.directory.glob("mds-*/config")
                    if f"listen = {address}\n" in config.read_text())

    def destroy(self, server: str) -> None:
        self.signal(server, signal.SIGKILL)
        shutil.rmtree(self.directory / server / "data")


@contextlib.contextmanager
def local_realm(scratch: Path, *options: str) -> Iterator[Realm]:
    realm = Realm(scratch / f"bench-{os.getpid()}")
    try:
        realm.up(*options)
        yield realm
    finally:
        run("bulkhead", "local", "down", realm.directory)
        shutil.rmtree(realm.directory)
