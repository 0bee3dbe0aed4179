#!/usr/bin/python3
"""Measures the QoS of metadata ops. Needs root and `bulkhead`.

    tests/bench/qos_metadata.py SCRATCH [--seconds 10] [--cap 2000]

The MDS gets one worker, so that the two volumes compete for it.
Rates are those that programs see, but the MDS's own count where its worker is the bottleneck.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import re
import statistics
import time
import urllib.request
from pathlib import Path
from typing import Any, Callable, Iterator

from realm import Realm, local_realm, run

SETTLE_SEC = 3
PROGRAMS = 32  # of each volume, where the worker is to be the bottleneck
names = itertools.count()


def create(directory: Path, count: Any) -> None:
    """Each is one op, which the client commits later."""
    while True:
        os.close(os.open(directory / str(count.value), os.O_CREAT | os.O_EXCL))
        count.value += 1


def contend(directory: Path, count: Any) -> None:
    """Where two mounts change one directory, the MDS runs and syncs each change at once."""
    shared = directory.with_name(f"shared-{int(directory.name.split('-')[1]) // 2}")
    shared.mkdir(exist_ok=True)
    while True:
        os.symlink("nowhere", shared / f"{directory.name}-{count.value}")
        count.value += 1


def lock(directory: Path, count: Any) -> None:
    """Each test of a lock is one op, which the MDS answers from memory."""
    file = os.open(directory / "file", os.O_CREAT | os.O_RDWR)
    while True:
        os.lockf(file, os.F_TEST, 0)
        count.value += 1


@contextlib.contextmanager
def storm(work: Callable[[Path, Any], None], roots: list[Path]) -> Iterator[Callable[[], int]]:
    """Runs a program in each of `roots`. Gives a function for the ops that they have done."""
    counts = [multiprocessing.RawValue("q") for _ in roots]
    programs = []
    for root, count in zip(roots, counts):
        directory = root / f"storm-{next(names)}"
        directory.mkdir()
        programs.append(multiprocessing.Process(target=work, args=(directory, count), daemon=True))
    try:
        for program in programs:
            program.start()
        yield lambda: sum(count.value for count in counts)
        if not all(program.is_alive() for program in programs):
            raise RuntimeError("a program failed")
    finally:
        for program in programs:
            program.kill()
        for program in programs:
            program.join()


def served_ops(realm: Realm, volume: str) -> Callable[[], int]:
    config = (realm.directory / "mds-0/config").read_text()
    address = re.findall(r"metrics_listen = (\S+)", config)[0]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def count() -> int:
        with opener.open(f"http://{address}/metrics", timeout=60) as reply:
            page = reply.read().decode()
        pattern = rf'^bulkhead_mds_operations_total{{.*volume="{volume}".*}} (\S+)'
        return int(sum(map(float, re.findall(pattern, page, re.MULTILINE))))

    return count


def rates(seconds: float, *counters: Callable[[], int]) -> list[float]:
    began, before = time.monotonic(), [counter() for counter in counters]
    time.sleep(seconds)
    passed = time.monotonic() - began
    return [(counter() - count) / passed for counter, count in zip(counters, before)]


def settled_rates(seconds: float, *counters: Callable[[], int]) -> list[float]:
    time.sleep(SETTLE_SEC)
    return rates(seconds, *counters)


def measure_cap(realm: Realm, roots: list[Path], cap: int, seconds: float) -> dict[str, float]:
    with storm(create, roots) as done:
        free, = rates(2, done)
        realm.cli("volume", "set", "demo/data", "--max-metadata-ops", str(cap))
        began = last_excess = time.monotonic()
        while time.monotonic() < began + SETTLE_SEC:
            if rates(0.25, done)[0] > 2 * cap:  # a client commits in steps of an eighth of a second
                last_excess = time.monotonic()
        capped, = rates(seconds, done)
    with storm(lock, roots * 2) as done:
        locks, = settled_rates(seconds, done)
    realm.cli("volume", "set", "demo/data", "--max-metadata-ops", "none")
    return {"creates/s with no cap": free, "seconds until the cap holds": last_excess - began,
            "creates, % of the cap": 100 * capped / cap, "locks, % of the cap": 100 * locks / cap}


def measure_shares(realm: Realm, ours: list[Path], theirs: list[Path], stated: int,
                   seconds: float) -> dict[str, float]:
    """With `stated` 0 the worker is the bottleneck."""
    label = f"{stated} stated" if stated else "none stated"
    work, each = (create, 1) if stated else (contend, PROGRAMS // len(ours))
    realm.cli("storageset", "set", "default", "--metadata-ops", str(stated or "none"))
    with storm(work, ours * each) as our_ops, storm(work, theirs * each) as their_ops:
        if not stated:
            our_ops, their_ops = served_ops(realm, "data"), served_ops(realm, "other")
        realm.cli("volume", "set", "demo/data", "--weight", "3")
        heavy, light = settled_rates(seconds, our_ops, their_ops)
        guarantee = int(0.6 * (stated or heavy + light))
        if not stated:  # a guarantee needs a stated figure: one that is never reached
            realm.cli("storageset", "set", "default", "--metadata-ops", str(100 * guarantee))
        realm.cli("volume", "set", "demo/other", "--min-metadata-ops", str(guarantee))
        guaranteed, = settled_rates(seconds, their_ops)
    realm.cli("volume", "set", "demo/data", "--weight", "1")
    realm.cli("volume", "set", "demo/other", "--min-metadata-ops", "none")
    realm.cli("storageset", "set", "default", "--metadata-ops", "none")
    return {f"{label}: ops/s together": heavy + light, f"{label}: ratio at 3:1": heavy / light,
            f"{label}: the lighter, % of a guarantee of 60%": 100 * guaranteed / guarantee}


def lock_p99_ms(root: Path, seconds: float) -> float:
    times = []
    with open(root / "quiet", "w") as file:
        for _ in range(int(seconds * 100)):
            began = time.monotonic()
            os.lockf(file.fileno(), os.F_TEST, 0)
            times.append(time.monotonic() - began)
            time.sleep(0.01)
    return 1000 * statistics.quantiles(times, n=100)[-1]


def measure_neighbour(ours: list[Path], theirs: list[Path], seconds: float) -> dict[str, float]:
    alone = lock_p99_ms(theirs[0], seconds)
    with storm(create, ours):
        return {"a quiet volume's p99 alone, ms": alone,
                "and beside a storm, with no limits": lock_p99_ms(theirs[0], seconds)}


def measure_metadata_qos(scratch: Path, seconds: float = 10, cap: int = 2000) -> dict[str, float]:
    with local_realm(scratch, "--servers", "3", "--ec", "2+1") as realm:
        run("bulkhead", "local", "down", realm.directory)
        with open(realm.directory / "mds-0/config", "a") as config:
            config.write("threads = 1\n")
        realm.up()
        realm.cli("volume", "create", "demo/other", "--storageset", "default")
        roots = [realm.directory / f"mount-{index}" for index in range(4)]
        for root, volume in zip(roots, ("data", "data", "other", "other")):
            root.mkdir()
            realm.cli("mount", f"demo/{volume}", root)
        ours, theirs = roots[:2], roots[2:]
        return {**measure_neighbour(ours, theirs, seconds),
                **measure_cap(realm, ours, cap, seconds),
                **measure_shares(realm, ours, theirs, cap, seconds),
                **measure_shares(realm, ours, theirs, 0, seconds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--seconds", type=float, default=10, help="of each measurement")
    parser.add_argument("--cap", type=int, default=2000, help="well below what the mounts can do")
    options = parser.parse_args()
    figures = measure_metadata_qos(options.scratch.resolve(), options.seconds, options.cap)
    for name, figure in figures.items():
        print(f"{name}: {figure:.2f}")


if __name__ == "__main__":
    main()
