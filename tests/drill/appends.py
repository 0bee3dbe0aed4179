"""Files to which all hosts append numbered records at once."""

import hashlib
import os
import threading
from dataclasses import dataclass
from random import Random

from basics import Failure
from hosts import Visit
from subject import Subject

DIRECTORY = "logs"
RECORD_BYTES = 72  # so that records straddle pages
RECORDS_IN_FILE = 200


@dataclass
class Append:
    visit: Visit
    returned: bool = False
    synced: bool = False


def record(number: int) -> bytes:
    head = b"%07d " % number
    return head + hashlib.sha512(head).digest()


class Appends(Subject):
    name = DIRECTORY

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.appends: list[Append] = []

    def create(self, visit: Visit, random: Random) -> None:
        pass

    def last_file(self) -> int:
        return len(self.appends) // RECORDS_IN_FILE

    def change(self, visit: Visit, random: Random) -> str | None:
        append = Append(visit)
        with self.lock:
            number = len(self.appends)
            self.appends.append(append)
        path = f"{DIRECTORY}/{number // RECORDS_IN_FILE}"
        with visit.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT) as fd:
            if os.write(fd, record(number)) != RECORD_BYTES:
                raise Failure(f"record {number} was cut short")
            append.returned = True
            if random.random() < 0.5:
                os.fsync(fd)
                append.synced = True
        return f"shared-append {number}" + (", synced" if append.synced else "")

    def check_file(self, visit: Visit, file: int) -> None:
        first = file * RECORDS_IN_FILE
        before = [(number, append.synced, append.visit) for number, append
                  in enumerate(self.appends[first:first + RECORDS_IN_FILE], first)
                  if append.returned]
        data = visit.read(f"{DIRECTORY}/{file}") or b""
        known = {record(number): number
                 for number in range(first, min(first + RECORDS_IN_FILE, len(self.appends)))}
        seen: set[int] = set()
        last_of_host: dict[str, int] = {}
        for offset in range(0, len(data), RECORD_BYTES):
            number = known.get(data[offset:offset + RECORD_BYTES], -1)
            if number < 0:
                raise Failure(f"file {file} has no whole record at {offset} of {len(data)}")
            host = self.appends[number].visit.host.name
            if number in seen or number < last_of_host.get(host, 0):
                raise Failure(f"record {number} of {host} is there twice, or out of order")
            seen.add(number)
            last_of_host[host] = number
        for number, synced, writer in before:
            if number not in seen and (synced or not writer.is_troubled()):
                raise Failure(f"record {number} of {writer.host.name} is missing, though it was "
                              + ("synced" if synced else "written"))

    def check(self, visit: Visit, random: Random) -> None:
        last = self.last_file()
        self.check_file(visit, last if random.random() < 0.8 else random.randint(0, last))

    def forgive(self, visit: Visit) -> None:
        visit.forgive(f"{DIRECTORY}/{self.last_file()}")
