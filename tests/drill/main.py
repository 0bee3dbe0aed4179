"""One drill from start to end."""

import shutil
import sys
import tempfile
import time
from pathlib import Path
from random import Random

import sandbox
from basics import Failure, Journal
from faults import KINDS
from programs import Programs
from realm import STORAGESET, VOLUME, Realm
from schedule import Schedule
from settings import PARITY_SHARDS, Settings, parse
from workload import Workload

REPORT_SEC = 30


class Drill:
    def __init__(self, directory: Path, settings: Settings) -> None:
        self.settings = settings
        self.began = time.monotonic()
        self.journal = Journal(directory / "faults.log")
        self.realm = Realm(directory, settings)
        self.workload = Workload([client.host for client in self.realm.clients], settings.seed,
                                 Journal(directory / "workload.log"), settings.pause_ms / 1000)
        self.programs = Programs(self.workload, self.realm.fresh.host, settings.patience_sec)
        self.schedule = Schedule(self.realm, self.journal, lambda: self.workload.synced[0])

    def say(self, text: str) -> None:
        self.journal.note(text)
        print(f"{time.monotonic() - self.began:5.0f} s  {text}", flush=True)

    def endure(self) -> None:
        self.schedule.start()
        reported = time.monotonic()
        while self.schedule.is_running():
            self.programs.receive(0.2)
            self.realm.check_alive()
            if time.monotonic() > reported + REPORT_SEC:
                reported = time.monotonic()
                self.say(f"{self.schedule.counts.total()} faults, "
                         f"{self.workload.synced[0]} synced changes")

    def check_at_rest(self) -> None:
        realm = self.realm
        for client in realm.clients:
            client.stop()
        realm.await_protection()
        realm.await_mds()
        # With no spare shard, whatever repair has skipped is missed. None may be rebuilt first.
        realm.run("storageset", "set", STORAGESET, "grace_sec=3600")
        absent = Random(self.settings.seed).sample(realm.servers, PARITY_SHARDS)
        self.say(f"reading all from a fresh mount, without {' and '.join(s.name for s in absent)}")
        for server in absent:
            server.stop()
        realm.fresh.start()
        self.programs.order("check")
        for server in absent:
            server.start()
        realm.fresh.stop()
        realm.await_protection()
        self.say("fsck --deep:\n" + realm.run("fsck", "--deep", VOLUME).strip())

    def run(self) -> str:
        self.realm.install()
        self.programs.order("start")
        self.say("the realm is up")
        self.endure()
        steps = self.programs.order("stop")
        self.check_at_rest()
        self.realm.stop()
        return steps

    def report(self) -> int:
        failures = []
        steps = ""
        try:
            steps = self.run()
        except Failure as failure:
            failures.append(failure)
        for daemon in self.realm.daemons:
            try:
                daemon.check_log()
            except Failure as failure:
                failures.append(failure)
        counts = self.schedule.counts.copy()
        print(*(f"{count:8} {kind}" for kind, count in sorted(counts.items())), sep="\n")
        print(f"{counts.total()} faults; {self.schedule.overlapping} began during another.")
        print(steps)
        for found in failures:
            self.say(f"FAILED: {found}")
        return len(failures)


def main() -> int:
    settings = parse(list(KINDS))
    directory = Path(tempfile.mkdtemp(prefix="drill-", dir=settings.scratch))
    print(f"Seed {settings.seed}, in {directory}", flush=True)
    try:
        failed = sandbox.run(lambda: Drill(directory, settings).report())
    except (KeyboardInterrupt, OSError) as error:
        shutil.rmtree(directory)
        print(f"drill: {str(error) or 'interrupted'}", file=sys.stderr)
        return 1
    if failed:
        print(f"FAILED with --seed {settings.seed}. For the whole story: "
              f"sort -s -k1,1 {directory}/*.log {directory}/*/log")
        return 1
    if not settings.keep:
        shutil.rmtree(directory)
    print("Passed: nothing was lost, and no read was wrong.")
    return 0
