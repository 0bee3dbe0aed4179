"""Two programs on each mount: one changes things and one reads them. Both check what they see."""

import collections
import contextlib
import os
import threading
import time
import traceback
from random import Random
from typing import Callable, Iterator

import appends
import files
import tokens
from basics import Failure, Journal
from counters import Counter
from hosts import WORK, Host, Visit, opened, shared_numbers, sync
from subject import Subject

DIRECTORIES = (files.DIRECTORY, appends.DIRECTORY, *tokens.DIRECTORIES)
KIB = 1 << 10


@contextlib.contextmanager
def visiting(host: Host, mark: int) -> Iterator[Visit]:
    with opened(None, host.mount / WORK) as directory:
        yield Visit(host, mark, directory)


class Workload:
    def __init__(self, hosts: list[Host], seed: int, journal: Journal, pause_sec: float) -> None:
        self.hosts = hosts
        self.seed = seed
        self.journal = journal
        self.pause_sec = pause_sec
        self.synced = shared_numbers(1)  # changes so far; other processes may read it
        self.lock = threading.Lock()
        self.counts: collections.Counter[str] = collections.Counter()
        self.failures: list[str] = []
        self.busy: dict[str, tuple[float, str]] = {}  # by program: since when, and with what
        self.longest_sec = 0.0
        self.stopping = False
        self.threads: list[threading.Thread] = []

        self.appends = appends.Appends()
        # The cold files keep their chunks through many faults, so only repair can save them.
        cold = [files.File(100 + n, (64 if n else 6144) * KIB) for n in range(12)]
        self.weights: dict[Subject, float] = {
            **{files.File(n, 32 * KIB): 3 for n in range(8)},
            **{files.File(10 + n, 512 * KIB): 2 for n in range(8)},
            **{files.File(20 + n, 5120 * KIB): 0.5 for n in range(2)},
            **{file: 0.002 for file in cold},
            **{tokens.Token(n): 3 for n in range(4)},
            **{Counter(n): 4 for n in range(2)},
            self.appends: 10,
        }

    def create(self) -> None:
        random = Random(self.seed)
        host = self.hosts[0]
        for directory in ("", *DIRECTORIES):
            (host.mount / WORK / directory).mkdir()
        with visiting(host, host.mark()) as visit:
            for subject in self.weights:
                subject.create(visit, random)
        sync(None, host.mount)

    def step(self, host: Host, what: str, action: Callable[[Visit], str | None]) -> str:
        program = threading.current_thread().name
        mark = host.mark()
        began = time.monotonic()
        self.busy[program] = (began, what)
        try:
            with visiting(host, mark) as visit:
                done = action(visit)
        except Failure as failure:
            raise Failure(f"{program}, {what}: {failure}") from None
        except OSError as error:
            if not host.troubled_since(mark):
                line = traceback.extract_tb(error.__traceback__)[-1].line
                raise Failure(f"{program}, {what}: {error}, with no excuse, in {line}") from None
            done = f"excused-error {error}"
            time.sleep(0.1)
        finally:
            del self.busy[program]
        if done:
            took_sec = time.monotonic() - began
            self.journal.note(f"{program}, {what}: {done} ({took_sec:.3f} s)")
            with self.lock:
                self.counts[done.split()[0].rstrip(",")] += 1
                self.synced[0] += done.endswith("synced")
                self.longest_sec = max(self.longest_sec, took_sec)
        return done or ""

    def recover(self, visit: Visit) -> str:
        """What a careful program does once its host is back. It ends the host's excuse."""
        host = visit.host
        ended = host.troubles[host.ENDED]
        canary = f"{files.DIRECTORY}/draft-{host.name}-{time.monotonic_ns()}"
        for path in ("..", ".", *DIRECTORIES):
            visit.forgive(path)
        with visit.open(canary, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as fd:
            os.write(fd, b"the MDS has heard from this host")
            os.fsync(fd)
        for subject in self.weights:
            subject.forgive(visit)
        for name in visit.list(files.DIRECTORY):
            if name.startswith(f"draft-{host.name}-"):
                os.unlink(f"{files.DIRECTORY}/{name}", dir_fd=visit.directory)
        for path in ("..", ".", *DIRECTORIES):
            visit.sync(path)
        host.troubles[host.NOTED] = ended
        return "recovery"

    def write_once(self, host: Host, random: Random) -> None:
        if host.is_troubled() and not host.troubled_since(host.troubles[host.ENDED]):
            self.step(host, "all", self.recover)
            return
        subject = random.choices(list(self.weights), list(self.weights.values()))[0]
        done = self.step(host, subject.name, lambda visit: subject.change(visit, random))
        # Other hosts soon touch the other subjects, and so have them committed.
        if host.is_cued() and isinstance(subject, files.File) and done.endswith("synced"):
            host.troubles[host.ANSWERED] = host.troubles[host.CUED]
            time.sleep(0.1)

    def read_once(self, host: Host, random: Random) -> None:
        weights = [max(weight, 0.3) for weight in self.weights.values()]
        subject = random.choices(list(self.weights), weights)[0]

        def read(visit: Visit) -> str:
            subject.check(visit, random)
            return "read"
        self.step(host, subject.name, read)

    def keep_going(self, host: Host, once: Callable[[Host, Random], None]) -> None:
        random = Random(f"{self.seed} {threading.current_thread().name}")
        try:
            while not self.stopping:
                once(host, random)
                time.sleep(random.expovariate(1 / self.pause_sec))
        except Failure as failure:
            self.failures.append(str(failure))
        except Exception:
            self.failures.append(traceback.format_exc())

    def start(self) -> None:
        for host in self.hosts:
            for role, once in (("writer", self.write_once), ("reader", self.read_once)):
                self.threads.append(threading.Thread(target=self.keep_going, args=(host, once),
                                                     name=f"{host.name} {role}", daemon=True))
                self.threads[-1].start()

    def check_health(self, patience_sec: float) -> None:
        if self.failures:
            raise Failure(self.failures[0])
        now = time.monotonic()
        waits = [(now - began, f"{program} ({what})")
                 for program, (began, what) in self.busy.copy().items()]
        if waits and max(waits)[0] > patience_sec:
            raise Failure("calls hang: " + ", ".join(f"{who} for {sec:.0f} s"
                                                     for sec, who in sorted(waits, reverse=True)))

    def check_all(self, host: Host) -> None:
        """Once the programs have stopped."""
        random = Random(self.seed)
        for subject in self.weights:
            self.step(host, subject.name, lambda visit: subject.check(visit, random))
        for file in range(self.appends.last_file() + 1):
            self.step(host, self.appends.name, lambda visit: self.appends.check_file(visit, file))
