"""Each kind of fault, from its start until its cause is gone. schedule.py keeps them in bounds."""

import shutil
import time
from dataclasses import dataclass
from random import Random
from typing import Callable, Iterable

import rot
from basics import Journal
from daemon import Daemon
from network import Link, both_ways
from realm import Client, Realm


@dataclass
class Fault:
    realm: Realm
    journal: Journal
    random: Random
    victim: Daemon
    duration_sec: float
    companion: Client | None = None  # has an excuse to fail meanwhile

    def some(self, daemons: Iterable[Daemon]) -> list[Daemon]:
        others = [daemon for daemon in daemons if daemon is not self.victim]
        return self.random.sample(others, self.random.randint(1, max(1, len(others) - 1)))

    def links_to(self, daemons: Iterable[Daemon]) -> list[Link]:
        return [(self.victim.name, other.name) for other in daemons if other is not self.victim]

    def cut(self, links: list[Link]) -> None:
        self.journal.note("dropping " + " ".join(f"{a}>{b}" for a, b in links))
        with self.realm.network.cut(links):
            time.sleep(self.duration_sec)

    def kill(self) -> None:
        self.victim.kill()
        if isinstance(self.victim, Client) and self.random.random() < 0.5:
            shutil.rmtree(self.victim.data)  # a stranger now, so the old one must time out
        time.sleep(self.duration_sec)
        self.victim.start()

    def freeze(self) -> None:
        with self.victim.frozen():
            time.sleep(self.duration_sec)

    def crash(self) -> None:
        assert isinstance(self.victim, Client)
        self.victim.crash()

    def upgrade(self) -> None:
        assert isinstance(self.victim, Client)
        self.victim.upgrade()

    def wipe(self) -> None:
        self.victim.kill()
        shutil.rmtree(self.victim.data)
        time.sleep(self.duration_sec / 2)
        self.victim.start(*(["--replace-targets"] if self.victim in self.realm.servers else []))

    def lose_index(self) -> None:
        self.victim.kill()
        shutil.rmtree(self.victim.data / "index")
        self.victim.start()

    def flip(self) -> None:
        self.journal.note(f"flipped {rot.flip_bits(self.victim.data, self.random)} bits")
        time.sleep(max(self.duration_sec / 2, 0.5))  # readers meet them before the scrub does

    def isolate(self) -> None:
        self.cut(both_ways(self.links_to(self.realm.daemons)))

    def one_way(self) -> None:
        links = self.links_to(self.realm.daemons)
        self.cut(links if self.random.random() < 0.5 else [(b, a) for a, b in links])

    def partial(self) -> None:
        realm = self.realm
        # An MDS that lost only some clients or servers would be their fault too.
        peers = [realm.etcd, *realm.mds] if self.victim in [realm.etcd, *realm.mds] \
            else [*realm.mds, *realm.servers, *realm.clients]
        self.cut(both_ways(self.links_to(self.some(peers))))

    def strand(self) -> None:
        """The primary and one client keep each other, and perhaps the servers, and nothing else."""
        assert self.companion
        inside = [self.victim, self.companion]
        shared = self.realm.servers if self.random.random() < 0.7 else []
        self.duration_sec += 2 * self.realm.settings.lease_ms / 1000  # until the others go on
        self.cut(both_ways((near.name, far.name) for near in inside for far in self.realm.daemons
                           if far not in inside and far not in shared))


Acts = dict[str, Callable[[Fault], None]]
EVERYWHERE: Acts = {"kill": Fault.kill, "freeze": Fault.freeze, "isolate": Fault.isolate,
                    "one-way": Fault.one_way, "partial": Fault.partial}
BY_ROLE: dict[str, Acts] = {
    "server": {**EVERYWHERE, "wipe": Fault.wipe, "flip": Fault.flip, "index": Fault.lose_index},
    "mds": {**EVERYWHERE, "wipe": Fault.wipe, "strand": Fault.strand},
    "client": {**EVERYWHERE, "crash": Fault.crash, "upgrade": Fault.upgrade},
    "etcd": {"kill": Fault.kill, "freeze": Fault.freeze, "partial": Fault.partial},
}
KINDS = {f"{role}-{name}": act for role, acts in BY_ROLE.items() for name, act in acts.items()}
