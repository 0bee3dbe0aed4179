"""A file or directory that hops between two busy directories, under a number that counts hops.

A rename that is lost leaves an old number, and one that is applied twice fails.
"""

import os
from random import Random

from basics import Failure
from history import History
from hosts import Visit
from subject import Subject

DIRECTORIES = ("left", "right")


class Token(Subject):
    def __init__(self, number: int) -> None:
        self.name = f"token-{number}"
        self.is_directory = number % 2 == 0
        self.hops = 0
        self.history = History(self.path().encode())

    def path(self) -> str:
        return f"{DIRECTORIES[self.hops % 2]}/{self.name}.{self.hops}"

    def create(self, visit: Visit, random: Random) -> None:
        if self.is_directory:
            os.mkdir(self.path(), dir_fd=visit.directory)
        else:
            os.mknod(self.path(), dir_fd=visit.directory)

    def find(self, visit: Visit) -> list[str]:
        return [f"{directory}/{name}" for directory in DIRECTORIES
                for name in visit.list(directory) if name.startswith(f"{self.name}.")]

    def observe(self, visit: Visit) -> bytes:
        found = self.find(visit)
        allowed = self.history.now.allowed()
        # A host that loses its own rename between two listings sees the name twice, or never.
        if len(found) != 1 and visit.is_troubled() and self.history.now.in_doubt():
            raise InterruptedError
        if len(found) != 1 or found[0].encode() not in allowed:
            raise Failure(f"it is at {found}, and should be at one of {allowed}")
        return found[0].encode()

    def check(self, visit: Visit, random: Random) -> None:
        if self.history.lock.acquire(blocking=False):
            try:
                self.observe(visit)
            finally:
                self.history.lock.release()

    def forgive(self, visit: Visit) -> None:
        with self.history.lock:
            for path in self.find(visit):
                visit.forgive(path)

    def change(self, visit: Visit, random: Random) -> str | None:
        if not self.history.lock.acquire(blocking=False):
            return None
        try:
            if self.history.needs_settling(visit):
                visit.sync(".")
                found = self.observe(visit)
                visit.sync(os.path.dirname(found.decode()))
                self.history.settled(found)
            old = (self.history.latest.value or b"").decode()
            self.hops = int(old.rpartition(".")[2]) + 1
            if self.is_directory:
                # Within a rename, the kernel cannot follow another host's move, and says ESTALE.
                os.stat(old, dir_fd=visit.directory)
            self.history.begin(visit, self.path().encode())
            os.rename(old, self.path(), src_dir_fd=visit.directory, dst_dir_fd=visit.directory)
            self.history.returned()
            if random.random() < 0.5:
                return f"rename {self.hops}"
            visit.sync(os.path.dirname(self.path()))
            self.history.synced(visit)
            return f"rename {self.hops}, synced"
        finally:
            self.history.lock.release()
