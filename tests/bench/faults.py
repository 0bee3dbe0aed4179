#!/usr/bin/python3
"""Times what faults cost programs, all in one run. Needs root, fio, etcd, and `bulkhead` on PATH.

    tests/bench/faults.py SCRATCH [--size-mib 1024] [--rounds 3] [--only stalls ...]
"""

import argparse
import contextlib
import itertools
import json
import mmap
import os
import signal
import statistics
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random
from typing import Callable, Iterator

from realm import PATIENCE_SEC, Realm, local_realm, run, wait_until

MIB = 1 << 20
DATA_SHARDS = 4
STREAMS = 2
PIECE_BYTES = 128 << 10
PIECES = 256
WARM_UP_SEC = 1


class Programs:
    """One appends and syncs; one reads at random, past the caches. An error ends the run."""

    def __init__(self, mount: Path) -> None:
        self.mount = mount
        self.data = Random(0).randbytes(PIECES * PIECE_BYTES)
        with open(mount / "read", "wb") as file:
            file.write(self.data)
            os.fsync(file.fileno())

    def write(self) -> Iterator[None]:
        with open(self.mount / "written", "wb", buffering=0) as file:
            while True:
                file.write(self.data[:PIECE_BYTES])
                os.fsync(file.fileno())
                yield

    def read(self) -> Iterator[None]:
        random = Random(0)
        with open(os.open(self.mount / "read", os.O_RDONLY | os.O_DIRECT), "rb") as file, \
                mmap.mmap(-1, PIECE_BYTES) as piece:
            while True:
                offset = random.randrange(PIECES) * PIECE_BYTES
                os.preadv(file.fileno(), [piece], offset)
                if piece[:] != self.data[offset:offset + PIECE_BYTES]:
                    raise ValueError(f"wrong bytes at {offset}")
                yield

    def stalls(self, fault: Callable[[], object], watch_sec: float,
               undo: Callable[[], object] = lambda: None) -> tuple[float, float]:
        """The longest step of each. One that is under way at the end is waited for."""
        done = threading.Event()

        def longest(program: Callable[[], Iterator[None]]) -> float:
            steps = itertools.takewhile(lambda _: not done.is_set(), program())
            times = [time.monotonic(), *(time.monotonic() for _ in steps), time.monotonic()]
            return max(after - before for before, after in itertools.pairwise(times))

        with ThreadPoolExecutor(2) as pool:
            writer, reader = pool.submit(longest, self.write), pool.submit(longest, self.read)
            try:
                time.sleep(WARM_UP_SEC)
                fault()
                time.sleep(watch_sec)
                done.set()
                return writer.result(PATIENCE_SEC), reader.result(PATIENCE_SEC)
            finally:
                done.set()
                undo()


def print_stalls(fault: str, rounds: list[tuple[float, float]]) -> None:
    cells = [f"{statistics.median(times):.2f} | {max(times):.2f}" for times in zip(*rounds)]
    print(f"| {fault} | {' | '.join(cells)} |", flush=True)


def print_stall_heading() -> None:
    print("\n| Longest stall (s) | write and sync: median | worst | read: median | worst |")
    print("|---" * 5 + "|")


def measure_stalls(arguments: argparse.Namespace) -> None:
    with local_realm(arguments.scratch, "--mds", "3") as realm:
        programs = Programs(realm.mnt)

        def once(victim: str, number: signal.Signals) -> tuple[float, float]:
            def undo() -> None:
                if number == signal.SIGSTOP:
                    realm.signal(victim, signal.SIGCONT)

            stalls = programs.stalls(lambda: realm.signal(victim, number), arguments.watch_sec,
                                     undo)
            realm.mend()
            time.sleep(arguments.watch_sec)  # a returning MDS is handed primaries after a while
            return stalls

        rounds = range(arguments.rounds)
        print_stall_heading()
        print_stalls("no fault", [programs.stalls(lambda: None, arguments.watch_sec)
                                  for _ in rounds])
        for verb, number in (("killed", signal.SIGKILL), ("frozen", signal.SIGSTOP)):
            print_stalls(f"the primary MDS is {verb}",
                         [once(realm.primary(), number) for _ in rounds])
            print_stalls(f"a server is {verb}", [once(f"server-{n % 6}", number) for n in rounds])


class Retrying(Programs):
    """A crash of the client may fail a write that was not synced. The writer then starts again."""

    def write(self) -> Iterator[None]:
        while True:
            with contextlib.suppress(OSError):
                yield from super().write()


def measure_client(arguments: argparse.Namespace) -> None:
    with local_realm(arguments.scratch) as realm:
        print_stall_heading()
        for fault, programs, act in (
                ("upgraded", Programs, lambda: realm.cli("client", "upgrade", str(realm.mnt))),
                ("killed", Retrying, lambda: realm.signal("client", signal.SIGKILL))):
            print_stalls(f"the client is {fault}", [
                programs(realm.mnt).stalls(act, arguments.watch_sec)
                for _ in range(arguments.rounds)])
        # This reports the writes that the kills lost, which `local down` would otherwise do.
        subprocess.run(["sync", realm.mnt], stderr=subprocess.DEVNULL)


def measure_neighbour(arguments: argparse.Namespace) -> None:
    """The doomed set has a volume, whose client is writing when it goes."""
    doomed = [f"server-{n}" for n in range(6, 12)]

    def once() -> tuple[float, float]:
        with local_realm(arguments.scratch) as realm:
            realm.up("--servers", "12")
            realm.cli("storageset", "create", "doomed", "--ec", "4+2", *doomed)
            realm.cli("volume", "create", "demo/doomed", "--storageset", "doomed")
            other = realm.directory / "doomed"
            other.mkdir()
            programs = Programs(realm.mnt)
            mount = ["bulkhead", "--config", str(realm.directory / "config"), "mount",
                     "--foreground", "demo/doomed", str(other)]
            with subprocess.Popen(mount, stderr=subprocess.DEVNULL,
                                  start_new_session=True) as client, ThreadPoolExecutor() as pool:
                try:
                    wait_until(other.is_mount)
                    pool.submit(lambda: sum(1 for _ in Programs(other).write()))
                    return programs.stalls(lambda: list(map(realm.destroy, doomed)),
                                           arguments.watch_sec)
                finally:
                    run("umount", "--force", "--lazy", other)
                    os.killpg(client.pid, signal.SIGKILL)

    rounds = [once() for _ in range(arguments.rounds)]
    print_stall_heading()
    print_stalls("another StorageSet is destroyed", rounds)


def stream(mount: Path, size_mib: int, direction: str) -> float:
    """In MB/s, as in docs/reference/performance.md."""
    extra = ["--create_on_open=1", "--end_fsync=1"] if direction == "write" else []
    report = run("fio", "--name=rank", f"--directory={mount}", f"--size={size_mib}m", "--bs=4m",
                 f"--numjobs={STREAMS}", "--fallocate=none", f"--rw={direction}", *extra,
                 "--group_reporting", "--output-format=json")
    job = json.loads(report)["jobs"][0][direction]
    assert job["io_bytes"] == STREAMS * size_mib * MIB
    return float(job["bw_bytes"]) / 1e6


def rebuild(realm: Realm, server: str) -> tuple[float, float]:
    """From the return of the wiped server, in MB/s: of files protected, and of shards written."""
    shard_bytes = realm.report("node", "show", server)["used_bytes"]
    realm.destroy(server)
    began = time.monotonic()
    realm.mend()
    shard_rate = shard_bytes / (time.monotonic() - began) / 1e6
    return DATA_SHARDS * shard_rate, shard_rate


def measure_speeds(arguments: argparse.Namespace) -> None:
    def read(realm: Realm, down: list[str]) -> float:
        realm.remount()
        for server in down:
            realm.signal(server, signal.SIGKILL)
        return stream(realm.mnt, arguments.size_mib, "read")

    def once() -> tuple[float, ...]:
        with local_realm(arguments.scratch) as realm:
            written = stream(realm.mnt, arguments.size_mib, "write")
            reads = read(realm, []), read(realm, ["server-1", "server-4"])
            realm.mend()
            return written, *rebuild(realm, "server-0"), *reads

    rounds = [once() for _ in range(arguments.rounds)]
    written, protected, shards, whole, degraded = (
        float(statistics.median(column)) for column in zip(*rounds))
    print("\n| Median speed | MB/s | Of the healthy speed |\n|---|---|---|")
    for name, speed, base in (("streaming write", written, written),
                              ("rebuild, in bytes of files protected", protected, written),
                              ("rebuild, in bytes of shards written", shards, written),
                              ("streaming read", whole, whole),
                              ("streaming read, two of six nodes down", degraded, whole)):
        print(f"| {name} | {speed:,.0f} | {speed / base:.2f} |", flush=True)


def main() -> None:
    parts = {"stalls": measure_stalls, "client": measure_client, "neighbour": measure_neighbour,
             "speeds": measure_speeds}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scratch", type=lambda word: Path(word).resolve())
    parser.add_argument("--size-mib", type=int, default=1024,
                        help="of each of two streams; a multiple of 4")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--watch-sec", type=float, default=8, help="after each fault")
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    arguments = parser.parse_args()
    for part in arguments.only:
        parts[part](arguments)


if __name__ == "__main__":
    main()
