"""The mounts as the workload sees them, and when the drill has given one an excuse to fail."""

import contextlib
import mmap
import os
import time
from pathlib import Path
from typing import Iterator

WORK = "work"  # below each mount, so that a missing mount is not taken for missing files
CUE_SEC = 1.5


def shared_numbers(count: int) -> memoryview:
    """Zeros that forked processes share."""
    return memoryview(mmap.mmap(-1, 8 * count)).cast("Q")


class Host:
    """A client that is killed, frozen or cut off may be evicted. Its calls may then fail, and what
    it has not synced may be lost, until the fault is over and its programs have taken note.
    """

    BEGUN, ENDED, NOTED, CUED, ANSWERED = range(5)

    def __init__(self, name: str, mount: Path) -> None:
        self.name = name
        self.mount = mount
        self.troubles = shared_numbers(5)

    @contextlib.contextmanager
    def trouble(self) -> Iterator[None]:
        self.troubles[self.BEGUN] += 1
        yield
        self.troubles[self.ENDED] = self.troubles[self.BEGUN]

    def await_sync(self) -> None:
        """Returns just after an fsync here, unless the host is stalled. Its next call, or another
        host's read, would commit what a faulty fsync had left behind, so a fault must come now.
        """
        self.troubles[self.CUED] += 1
        deadline = time.monotonic() + CUE_SEC
        while self.is_cued() and time.monotonic() < deadline:
            time.sleep(0.001)

    def is_cued(self) -> bool:
        return self.troubles[self.CUED] != self.troubles[self.ANSWERED]

    def mark(self) -> int:
        """Take one before a call, for `troubled_since`."""
        return self.troubles[self.NOTED]

    def troubled_since(self, mark: int) -> bool:
        return self.troubles[self.BEGUN] != mark

    def is_troubled(self) -> bool:
        return self.troubled_since(self.mark())


@contextlib.contextmanager
def opened(directory: int | None, path: str | Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    fd = os.open(path, flags, 0o644, dir_fd=directory)
    try:
        yield fd
    finally:
        os.close(fd)


def sync(directory: int | None, path: str | Path) -> None:
    with opened(directory, path) as fd:
        os.fsync(fd)


class Visit:
    """One step of a program on a host, with the work directory open."""

    def __init__(self, host: Host, mark: int, directory: int) -> None:
        self.host = host
        self.mark = mark
        self.directory = directory

    def is_troubled(self) -> bool:
        return self.host.troubled_since(self.mark)

    def open(self, path: str, flags: int = os.O_RDONLY) -> contextlib.AbstractContextManager[int]:
        return opened(self.directory, path, flags)

    def sync(self, path: str) -> None:
        sync(self.directory, path)

    def forgive(self, path: str) -> None:
        """Has an fsync report any loss that stands against it."""
        with contextlib.suppress(OSError):
            self.sync(path)

    def list(self, path: str) -> list[str]:
        with self.open(path) as fd:
            return os.listdir(fd)

    def read(self, path: str) -> bytes | None:
        """None if there is no such file."""
        try:
            fd = os.open(path, os.O_RDONLY, dir_fd=self.directory)
        except FileNotFoundError:
            return None
        try:
            return b"".join(iter(lambda: os.read(fd, 1 << 20), b""))
        finally:
            os.close(fd)


def write_all(fd: int, data: bytes, offset: int) -> None:
    view = memoryview(data)
    while view:
        written = os.pwrite(fd, view, offset)
        view, offset = view[written:], offset + written
