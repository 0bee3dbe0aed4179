"""A number in a file that hosts raise by one, with only the file system's lock between them."""

import fcntl
import os
import struct
import threading
import time
from random import Random

from basics import Failure
from hosts import Visit, write_all
from subject import Subject

NUMBER = struct.Struct("<Q")
HOLD_SEC = 0.05  # at most; long enough for faults to find locks held


class Counter(Subject):
    def __init__(self, number: int) -> None:
        self.name = f"counter-{number}"
        self.uses_flock = number % 2 == 0
        self.lock = threading.Lock()
        self.holders: list[Visit] = []
        self.written = 0
        self.acknowledged: set[int] = set()
        self.floor = 0

    def create(self, visit: Visit, random: Random) -> None:
        with visit.open(self.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as fd:
            write_all(fd, NUMBER.pack(0), 0)

    def set_lock(self, fd: int, held: bool) -> None:
        if self.uses_flock:
            fcntl.flock(fd, fcntl.LOCK_EX if held else fcntl.LOCK_UN)
        else:
            kind = fcntl.F_WRLCK if held else fcntl.F_UNLCK
            fcntl.fcntl(fd, fcntl.F_OFD_SETLKW, struct.pack("hhqqi4x", kind, os.SEEK_SET, 0, 0, 0))

    def observe(self, fd: int) -> int:
        floor = self.floor
        data = os.pread(fd, 2 * NUMBER.size, 0)
        value = int.from_bytes(data, "little")
        if len(data) != NUMBER.size or not floor <= value <= self.written:
            raise Failure(f"it holds {data.hex()}, not a number from {floor} to {self.written}")
        return value

    def raise_it(self, fd: int) -> int:
        value = self.observe(fd) + 1
        with self.lock:
            self.written = max(self.written, value)
        write_all(fd, NUMBER.pack(value), 0)
        os.fsync(fd)
        with self.lock:
            if value in self.acknowledged:
                raise Failure(f"two hosts raised it to {value}")
            self.acknowledged.add(value)
            self.floor = max(self.floor, value)
        return value

    def change(self, visit: Visit, random: Random) -> str | None:
        with visit.open(self.name, os.O_RDWR) as fd:
            self.set_lock(fd, True)
            with self.lock:
                self.holders.append(visit)
                sound = [holder.host.name for holder in self.holders if not holder.is_troubled()]
            try:
                if len(sound) > 1:
                    raise Failure(f"{sound} hold its lock at once")
                time.sleep(random.random() * HOLD_SEC)
                value = self.raise_it(fd)
            finally:
                with self.lock:
                    self.holders.remove(visit)
            self.set_lock(fd, False)
        return f"locked-update {value}, synced"

    def check(self, visit: Visit, random: Random) -> None:
        with visit.open(self.name) as fd:
            self.observe(fd)

    def forgive(self, visit: Visit) -> None:
        visit.forgive(self.name)
