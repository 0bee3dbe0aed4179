"""What every part of the drill uses."""

import os
import time
from pathlib import Path
from typing import Callable


class Failure(Exception):
    """The system broke a promise, or the drill could not go on."""


def wait_until(what: str, condition: Callable[[], object], timeout_sec: float,
               pause_sec: float = 0.05) -> None:
    deadline = time.monotonic() + timeout_sec
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"waited {timeout_sec:.0f} s for {what}")
        time.sleep(pause_sec)


class Journal:
    """Lines stamped as the daemons stamp theirs, so that `sort` merges them. Any thread."""

    def __init__(self, path: Path) -> None:
        self.fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)

    def note(self, text: str) -> None:
        now = time.time()
        date = time.strftime("%FT%T", time.gmtime(now))
        os.write(self.fd, f"{date}.{int(now % 1 * 1000):03}Z drill: {text}\n".encode())
