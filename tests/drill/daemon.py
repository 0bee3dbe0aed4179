"""One host's process."""

import contextlib
import os
import re
import select
import signal
import subprocess
import time
from pathlib import Path
from typing import Iterator

from basics import Failure

BUG_REPORT = re.compile(r"^.*(Sanitizer|runtime error:|error: bug: |-CRITICAL \*\*).*$", re.M)
RESTART_SEC = 0.3


class Daemon:
    """For one thread at a time, but for `check_alive`."""

    def __init__(self, home: Path, command: list[str], patience_sec: float,
                 says_ready: bool = True) -> None:
        self.name = home.name
        self.home = home
        self.data = home / "data"
        self.log = home / "log"
        self.command = command
        self.patience_sec = patience_sec
        self.says_ready = says_ready
        self.process: subprocess.Popen[bytes] | None = None  # while it ought to be running

    def attempt(self, options: tuple[str, ...], timeout_sec: float) -> str:
        reader, writer = os.pipe()
        ready = ["--ready-fd", str(writer)] if self.says_ready else []
        with open(self.log, "ab") as log, open(reader, "rb", buffering=0) as answers:
            process = subprocess.Popen([*self.command, *options, *ready], pass_fds=[writer],
                                       stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                                       start_new_session=True)
            os.close(writer)
            if ready and not select.select([answers], [], [], timeout_sec)[0]:
                raise Failure(f"{self.name} was not ready after {self.patience_sec:.0f} s")
            answer = answers.read(1024).decode(errors="replace").strip() if ready else "ready"
        if answer == "ready":
            self.process = process
        elif process.wait(self.patience_sec) != 1 or not answer:
            raise Failure(f"{self.name} died as it started, with status {process.returncode}")
        return answer

    def start(self, *options: str) -> None:
        """As a service manager would, tries again while it says why it cannot start."""
        deadline = time.monotonic() + self.patience_sec
        while (answer := self.attempt(options, self.patience_sec)) != "ready":
            if time.monotonic() > deadline:
                raise Failure(f"{self.name} does not start: {answer}")
            time.sleep(RESTART_SEC)

    def check_alive(self) -> None:
        process = self.process
        if process and process.poll() is not None and process is self.process:
            raise Failure(f"{self.name} ended by itself, with status {process.returncode}")

    def end(self, number: signal.Signals) -> int:
        self.check_alive()
        process, self.process = self.process, None
        assert process
        os.killpg(process.pid, number)  # a client is two processes
        try:
            return process.wait(self.patience_sec)
        except subprocess.TimeoutExpired:
            raise Failure(f"{self.name} did not exit on {number.name}") from None

    def kill(self) -> None:
        self.end(signal.SIGKILL)

    def stop(self) -> None:
        if status := self.end(signal.SIGTERM):
            raise Failure(f"{self.name} stopped with status {status}")

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        assert self.process
        os.killpg(self.process.pid, signal.SIGSTOP)
        yield
        os.killpg(self.process.pid, signal.SIGCONT)

    def check_log(self) -> None:
        if self.log.exists() and (found := BUG_REPORT.search(self.log.read_text(errors="replace"))):
            raise Failure(f"the log of {self.name} has: {found[0]}")
