"""Programs on several mounts of one volume, which write, sync, rename and check each other."""

import contextlib
import os
import queue
import random
import threading
import time
import traceback

from harness import KIB, MIB, PATIENCE_SEC, fsync_path, wait_until, write_synced

SIZES = (100, 4 * KIB, 70 * KIB, MIB + 1, 5 * MIB)
KEEP_EVERY = 7
REST_SEC = 0.02


def content(name):
    chance = random.Random(name)
    return chance.randbytes(chance.choice(SIZES))


def record(number):
    return b"%015d\n" % number


class Worker(threading.Thread):
    """Its journal stays open throughout, as the log of a long job does."""

    def __init__(self, name, directory):
        super().__init__(name=name, daemon=True)
        self.directory = directory
        self.inbox, self.neighbour = queue.SimpleQueue(), None
        self.stopping, self.failure = False, None
        self.rounds, self.longest_sec, self.kept = 0, 0, []

    def step(self, journal):
        name = f"{self.name}-{self.rounds}"
        write_synced(self.directory / f"{name}.part", content(name))
        os.rename(self.directory / f"{name}.part", self.directory / name)
        fsync_path(self.directory)
        self.neighbour.inbox.put(name)
        os.write(journal, record(self.rounds))
        if self.rounds % 2:
            os.fsync(journal)
        while not self.inbox.empty():
            name = self.inbox.get()
            if (self.directory / name).read_bytes() != content(name):
                raise AssertionError(f"{name} has the wrong bytes")
            if int(name.rpartition("-")[2]) % KEEP_EVERY:
                (self.directory / name).unlink()
            else:
                self.kept.append(name)

    def run(self):
        try:
            with open(self.directory / f"{self.name}.journal", "ab", buffering=0) as journal:
                while not self.stopping:
                    began = time.monotonic()
                    self.step(journal.fileno())
                    self.longest_sec = max(self.longest_sec, time.monotonic() - began)
                    self.rounds += 1
                    time.sleep(REST_SEC)
                os.fsync(journal.fileno())
        except Exception:
            self.failure = traceback.format_exc()


class Load:
    def __init__(self, directories):
        self.workers = [Worker(name, directory) for name, directory in directories.items()]
        for worker, neighbour in zip(self.workers, self.workers[1:] + self.workers[:1]):
            worker.neighbour = neighbour

    def assert_unharmed(self):
        failures = [f"{worker.name}: {worker.failure}" for worker in self.workers if worker.failure]
        assert not failures, "\n".join(failures)

    def assert_going(self, event):
        """Waits for a few more rounds on every mount."""
        goals = [(worker, worker.rounds + 3) for worker in self.workers]
        wait_until(lambda: all(worker.failure or worker.rounds >= goal for worker, goal in goals))
        self.assert_unharmed()
        print(f"=== {event}: the longest round took "
              f"{max(worker.longest_sec for worker in self.workers):.1f} s", flush=True)
        for worker in self.workers:
            worker.longest_sec = 0

    def assert_stored(self, directory):
        for worker in self.workers:
            assert worker.kept
            assert not [name for name in worker.kept
                        if (directory / name).read_bytes() != content(name)]
            journal = (directory / f"{worker.name}.journal").read_bytes()
            assert journal == b"".join(map(record, range(worker.rounds)))


@contextlib.contextmanager
def running(directories):
    """Takes the same directory as each host has it, by the host's name."""
    load = Load(directories)
    for worker in load.workers:
        worker.start()
    try:
        yield load
    finally:
        for worker in load.workers:
            worker.stopping = True
        for worker in load.workers:
            worker.join(PATIENCE_SEC)
    load.assert_unharmed()
    assert not [worker.name for worker in load.workers if worker.is_alive()]
