"""Overlapping faults, never more than the system promises to survive.

Each role has a lane, and the lanes run side by side. A lane's round harms at most `m` servers, one
MDS, one client or etcd, and ends only when the realm says that the harm is mended.
"""

import collections
import contextlib
import functools
import itertools
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from random import Random
from typing import Callable, Iterator

from basics import Failure, Journal, wait_until
from daemon import Daemon
from faults import BY_ROLE, KINDS, Fault
from realm import Client, Realm
from settings import PARITY_SHARDS

PROGRESS = 25  # synced changes between a lane's rounds, so that faults always find fresh work
MDS_FAULT_SEC = 3.0
SERVER_DOWN_SEC = 5.0  # when the realm calls a silent server down


def deal(kinds: list[str], random: Random) -> Iterator[str]:
    """As from a pack of cards, so that a short run has variety."""
    while True:
        yield from random.sample(kinds, len(kinds))


class Schedule:
    def __init__(self, realm: Realm, journal: Journal, progress: Callable[[], int]) -> None:
        self.realm = realm
        self.settings = realm.settings
        self.journal = journal
        self.progress = progress
        self.lock = threading.Lock()
        self.client_turn = threading.Lock()
        self.left = self.settings.faults
        self.counts: collections.Counter[str] = collections.Counter()
        self.active = 0
        self.overlapping = 0
        self.failures: list[str] = []
        self.threads: list[threading.Thread] = []

    def cause(self, kind: str, victim: Daemon, random: Random, longest_sec: float,
              companion: Client | None = None) -> None:
        """Does nothing once there have been enough."""
        with self.lock:
            if self.left == 0:
                return
            self.left -= 1
            self.overlapping += self.active > 0
            self.active += 1
        # Half are over before anyone notices; the rest reach past the timeouts.
        duration_sec = random.uniform(0, random.choice([0.5, longest_sec]))
        self.journal.note(f"FAULT {kind} of {victim.name}, for {duration_sec:.1f} s")
        if companion and random.random() < 0.6:
            companion.host.await_sync()
        with companion.host.trouble() if companion else contextlib.nullcontext():
            KINDS[kind](Fault(self.realm, self.journal, random, victim, duration_sec, companion))
        self.journal.note(f"END of {kind} of {victim.name}")
        with self.lock:
            self.active -= 1
            self.counts[kind] += 1

    def harm_server(self, server: Daemon, kinds: list[str], random: Random) -> None:
        for kind in kinds:
            time.sleep(random.uniform(0, 0.3))
            self.cause(kind, server, random, SERVER_DOWN_SEC + self.settings.grace_sec + 1)

    def server_round(self, kinds: Iterator[str], random: Random) -> None:
        plans = {server: list(itertools.islice(kinds, random.randint(2, 4)))
                 for server in random.sample(self.realm.servers, PARITY_SHARDS)}
        with ThreadPoolExecutor(PARITY_SHARDS) as pool:
            for server, plan in plans.items():
                pool.submit(self.guard, functools.partial(self.harm_server, server, plan,
                                                          Random(random.random())))
        self.realm.await_protection()  # first, since a scrub skips the slots that are rebuilding
        if rotten := [server for server, plan in plans.items() if "server-flip" in plan]:
            self.realm.scrub(rotten)
            self.realm.await_protection()

    @contextlib.contextmanager
    def a_client(self, random: Random) -> Iterator[Client]:
        """One at a time, so that the others have no excuse."""
        with self.client_turn:
            client = random.choice(self.realm.clients)
            yield client
            wait_until(f"{client.name} to work again", lambda: not client.host.is_troubled(),
                       self.settings.patience_sec)

    def mds_round(self, kinds: Iterator[str], random: Random) -> None:
        kind = next(kinds)
        if kind == "mds-strand":
            with self.a_client(random) as client:
                self.cause(kind, self.realm.await_mds(), random, MDS_FAULT_SEC, client)
        else:
            primary = self.realm.await_mds()
            self.cause(kind, random.choice([primary, *self.realm.mds]), random, MDS_FAULT_SEC)
        self.realm.await_mds()

    def client_round(self, kinds: Iterator[str], random: Random) -> None:
        with self.a_client(random) as client:
            kind = next(kinds)
            self.cause(kind, client, random, 1.6 * self.settings.lease_ms / 1000,
                       None if kind == "client-upgrade" else client)  # that is no excuse

    def etcd_round(self, kinds: Iterator[str], random: Random) -> None:
        time.sleep(random.uniform(0, 8))  # most failovers should find it up
        self.cause(next(kinds), self.realm.etcd, random, MDS_FAULT_SEC)

    def guard(self, work: Callable[[], object]) -> None:
        try:
            work()
        except Failure as failure:
            self.failures.append(str(failure))
        except Exception:
            self.failures.append(traceback.format_exc())

    def lane(self, role: str, kinds: list[str]) -> None:
        play = {"server": self.server_round, "mds": self.mds_round, "client": self.client_round,
                "etcd": self.etcd_round}[role]
        random = Random(f"{self.settings.seed} {role}")
        dealt = deal(kinds, Random(random.random()))
        while self.left and not self.failures:
            goal = self.progress() + PROGRESS
            wait_until("the workload to sync anything", lambda: self.progress() >= goal,
                       2 * self.settings.patience_sec)
            play(dealt, random)
            self.journal.note(f"the {role} round is mended")

    def start(self) -> None:
        for role in BY_ROLE:
            if kinds := [kind for kind in self.settings.only if kind.startswith(f"{role}-")]:
                lane = functools.partial(self.lane, role, kinds)
                self.threads.append(threading.Thread(target=self.guard, args=(lane,), daemon=True))
                self.threads[-1].start()

    def is_running(self) -> bool:
        running = any(thread.is_alive() for thread in self.threads)
        if self.failures:
            raise Failure(self.failures[0])
        return running
