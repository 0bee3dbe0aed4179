"""A file that one host at a time changes, while all read it."""

import os
from random import Random

from basics import Failure
from history import History, Value, find_fault
from hosts import Visit, write_all
from subject import Subject

DIRECTORY = "files"


def any_length(random: Random, limit: int) -> int:
    """As often tiny as large."""
    return max(1, int(limit ** random.random()))


class File(Subject):
    def __init__(self, number: int, limit_bytes: int) -> None:
        self.name = f"{DIRECTORY}/{number}"
        self.limit_bytes = limit_bytes
        self.history = History(None)

    def create(self, visit: Visit, random: Random) -> None:
        data = random.randbytes(random.randrange(self.limit_bytes // 2, self.limit_bytes))
        with visit.open(self.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as fd:
            write_all(fd, data, 0)
        self.history.settled(data)

    def observe(self, visit: Visit) -> Value:
        moment = self.history.now
        found = visit.read(self.name)
        if fault := find_fault(found, moment.allowed()):
            raise Failure(fault)
        return found

    def check(self, visit: Visit, random: Random) -> None:
        if random.random() < 0.3:  # so that the servers are asked too
            try:
                with visit.open(self.name) as fd:
                    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
            except FileNotFoundError:
                pass
        self.observe(visit)

    def forgive(self, visit: Visit) -> None:
        with self.history.lock:
            visit.forgive(self.name)

    def change(self, visit: Visit, random: Random) -> str | None:
        if not self.history.lock.acquire(blocking=False):
            return None
        try:
            if self.history.needs_settling(visit):
                visit.sync(DIRECTORY)
                found = self.observe(visit)
                visit.sync(DIRECTORY if found is None else self.name)
                self.history.settled(found)
            durably = random.random() < 0.6
            old = self.history.latest.value
            if old is None:
                done = self.replace(visit, random, durably, self.name)
            else:
                done = self.alter(visit, random, durably, old)
            if durably:
                self.history.synced(visit)
            return done + (", synced" if durably else "")
        finally:
            self.history.lock.release()

    def finish(self, fd: int, durably: bool) -> None:
        self.history.returned()
        if durably:
            os.fsync(fd)

    def replace(self, visit: Visit, random: Random, durably: bool, draft: str) -> str:
        data = random.randbytes(max(any_length(random, self.limit_bytes), self.limit_bytes // 16))
        if draft == self.name:
            self.history.begin(visit, data)
        with visit.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as fd:
            write_all(fd, data, 0)
            if draft != self.name:
                self.history.begin(visit, data)
                os.rename(draft, self.name, src_dir_fd=visit.directory, dst_dir_fd=visit.directory)
            self.finish(fd, durably)
        return f"{'create' if draft == self.name else 'replace'} {len(data)}"

    def alter(self, visit: Visit, random: Random, durably: bool, old: bytes) -> str:
        kind = random.choices(["overwrite", "append", "truncate", "replace", "delete"],
                              [5, 3, 2, 2, 1])[0]
        if kind == "replace":
            draft = f"{DIRECTORY}/draft-{visit.host.name}-{random.getrandbits(64):x}"
            return self.replace(visit, random, durably, draft)
        if kind == "delete":
            with visit.open(DIRECTORY) as fd:
                self.history.begin(visit, None)
                os.unlink(self.name, dir_fd=visit.directory)
                self.finish(fd, durably)
            return kind
        if kind == "truncate" or len(old) > self.limit_bytes:
            size = random.randrange(min(2 * len(old) + 1, self.limit_bytes))
            with visit.open(self.name, os.O_WRONLY) as fd:
                self.history.begin(visit, old[:size].ljust(size, b"\0"))
                os.ftruncate(fd, size)
                self.finish(fd, durably)
            return f"truncate {size}"

        data = random.randbytes(any_length(random, self.limit_bytes // 2))
        offset = len(old) if kind == "append" else random.randrange(len(old) + 1)
        mode = os.O_WRONLY | os.O_APPEND if kind == "append" else os.O_RDWR
        with visit.open(self.name, mode) as fd:
            self.history.begin(visit, old[:offset] + data + old[offset + len(data):])
            write_all(fd, data, offset)
            self.finish(fd, durably)
        return f"{kind} {offset}+{len(data)}"
