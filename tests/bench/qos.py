#!/usr/bin/python3
"""Measures how closely QoS shares out data. Needs root, fio, and `bulkhead` on the PATH.

    tests/bench/qos.py SCRATCH [--only caps shares drives mixed] [--rounds 3]

Each volume has mounts of its own. Speeds are those that fio saw, after the first 2 s.
`drives` slows each server's reads down, and needs the blkio controller of cgroup v1.
"""

import argparse
import contextlib
import json
import mmap
import os
import random
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Iterator

from realm import Realm, local_realm, run

MIB = 1 << 20
FILE_MIB = 1024
LOADS = {
    "streaming writes": ("--rw=write", "--bs=4m", "--filename=out"),
    "streaming reads": ("--rw=read", "--bs=4m"),
    "random 128 KiB reads": ("--rw=randread", "--bs=128k", "--direct=1", "--numjobs=8"),
    "random 1 MiB reads": ("--rw=randread", "--bs=1m", "--direct=1", "--numjobs=16"),
    "random 4 KiB reads": ("--rw=randread", "--bs=4k", "--direct=1", "--numjobs=4"),
    "synced 4 KiB appends": ("--rw=write", "--bs=4k", "--fsync=1", "--filename=out"),
}
SETTINGS = "max-bandwidth", "min-bandwidth", "max-iops", "max-metadata-ops"


class Volume:
    def __init__(self, realm: Realm, name: str, mounts: list[Path]) -> None:
        self.realm, self.name, self.mounts = realm, name, mounts

    def set(self, *options: str) -> None:
        """Whatever is not named goes back to its default."""
        unset = [word for setting in SETTINGS if f"--{setting}" not in options
                 for word in (f"--{setting}", "none")]
        weight = () if "--weight" in options else ("--weight", "1")
        self.realm.cli("volume", "set", self.name, *unset, *weight, *options)

    def lay_out(self) -> None:
        for index, mount in enumerate(self.mounts):
            (mount / str(index)).mkdir()
        run("fio", "--name=in", f"--filename={self.mounts[0]}/in", f"--size={FILE_MIB}m",
            "--rw=write", "--bs=4m", "--end_fsync=1", "--fallocate=none")


@contextlib.contextmanager
def volume(realm: Realm, tenant: str, clients: int = 1) -> Iterator[Volume]:
    made = Volume(realm, f"{tenant}/data", [])
    realm.cli("tenant", "create", tenant)
    realm.cli("volume", "create", made.name, "--storageset", "default")
    try:
        for index in range(clients):
            mount = realm.directory / f"{tenant}-{index}"
            mount.mkdir()
            realm.cli("mount", made.name, mount)
            made.mounts.append(mount)
        yield made
    finally:
        for mount in made.mounts:
            run("umount", mount)


def fio(mount: Path, load: str) -> Any:
    options = LOADS[load]
    writes = "--filename=out" in options
    place = f"--directory={mount / mount.name[-1]}" if writes else f"--filename={mount}/in"
    report = run("fio", "--name=job", place, f"--size={FILE_MIB}m", "--time_based", "--runtime=10",
                 "--ramp_time=2", "--fallocate=none", "--group_reporting", "--output-format=json",
                 "--randrepeat=0", *options)
    if writes:
        (mount / mount.name[-1] / "out").unlink()
    return json.loads(report[report.index("{"):])["jobs"][0]["write" if writes else "read"]


def at_once(*jobs: tuple[Path, str]) -> list[Any]:
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(lambda job: fio(*job), jobs))


def seconds_to_take_effect(capped: Volume, cap_mib: int) -> float:
    """From before the command until no later second is more than a tenth over the cap."""
    done: list[float] = []
    stop = threading.Event()

    def read(mount: Path) -> None:
        with open(os.open(mount / "in", os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file:
            buffer = mmap.mmap(-1, MIB // 8)
            while not stop.is_set():
                os.preadv(file.fileno(), [buffer], random.randrange(FILE_MIB * 8) * len(buffer))
                done.append(time.monotonic())

    capped.set()
    with ThreadPoolExecutor(len(capped.mounts)) as pool:
        readers = [pool.submit(read, mount) for mount in capped.mounts]
        time.sleep(2)
        began = time.monotonic()
        capped.set("--max-bandwidth", f"{cap_mib}M")
        time.sleep(4)
        stop.set()
        for reader in readers:
            reader.result()
    return max(tenth / 10 for tenth in range(30) if tenth == 0 or sum(
        0 <= moment - began - tenth / 10 < 1 for moment in done) / 8 > 1.1 * cap_mib) + 0.1


def caps(realm: Realm, rounds: int) -> None:
    with volume(realm, "capped", 3) as capped:
        capped.lay_out()
        for load, option, cap in (("streaming writes", "--max-bandwidth", "100M"),
                                  ("streaming reads", "--max-bandwidth", "100M"),
                                  ("random 128 KiB reads", "--max-bandwidth", "20M"),
                                  ("random 4 KiB reads", "--max-iops", "2000"),
                                  ("synced 4 KiB appends", "--max-iops", "200")):
            capped.set(option, cap)
            results = at_once(*((mount, load) for mount in capped.mounts))
            got = sum(result["bw_bytes"] / MIB if cap[-1] == "M" else result["iops"]
                      for result in results)
            print(f"{load} by three clients, {option} {cap}: {got:.1f}")
        waits = [seconds_to_take_effect(capped, 100) for _ in range(2 * rounds)]
        print(f"a new cap takes effect after {statistics.median(waits):.1f} s, {max(waits):.1f} s "
              "at most")


def shares(realm: Realm, _rounds: int) -> None:
    with volume(realm, "first") as first, volume(realm, "second") as second:
        first.lay_out()
        second.lay_out()
        small, writes = "random 128 KiB reads", "streaming writes"
        heavy, guaranteed = ("--weight", "3"), ("--min-bandwidth", "200M")
        for stated, loads, settings in (("none", (writes, writes), (heavy, ())),
                                        ("300M", (small, small), (heavy, ())),
                                        ("300M", (writes, writes), (heavy, ())),
                                        ("300M", (small, writes), (heavy, ())),
                                        ("300M", (small, writes), (guaranteed, ("--weight", "9")))):
            realm.cli("storageset", "set", "default", "--bandwidth", stated)
            first.set(*settings[0])
            second.set(*settings[1])
            speeds = [result["bw_bytes"] / MIB
                      for result in at_once(*zip((first.mounts[0], second.mounts[0]), loads))]
            print(f"stated {stated}: {loads[0]} with {' '.join(settings[0])} {speeds[0]:.0f} "
                  f"MiB/s, {loads[1]} {speeds[1]:.0f}; ratio {speeds[0] / speeds[1]:.2f}")
        first.set()


@contextlib.contextmanager
def slow_reads(realm: Realm, mib_per_sec: int) -> Iterator[None]:
    """As if each server had a slow drive of its own."""
    root, device = Path("/sys/fs/cgroup/blkio"), realm.directory.stat().st_dev
    groups = {root / f"bulkhead-{pid}": pid
              for pid in (int(file.read_text()) for file in realm.directory.glob("server-*/pid"))}
    with contextlib.ExitStack() as undo:
        for group, pid in groups.items():
            group.mkdir()
            undo.callback(group.rmdir)
            (group / "blkio.throttle.read_bps_device").write_text(
                f"{os.major(device)}:{os.minor(device)} {mib_per_sec * MIB}")
            (group / "cgroup.procs").write_text(str(pid))
            undo.callback((root / "cgroup.procs").write_text, str(pid))
        yield


def drives(realm: Realm, _rounds: int) -> None:
    """No throughput is stated, but for the guarantee, and then one that the drives cannot give."""
    with volume(realm, "first", 4) as first, volume(realm, "second", 4) as second:
        first.lay_out()
        second.lay_out()
        with slow_reads(realm, 50):
            for stated, ours, theirs in (("none", ("--weight", "3"), ()),
                                         ("10G", ("--min-bandwidth", "200M"), ("--weight", "9"))):
                realm.cli("storageset", "set", "default", "--bandwidth", stated)
                first.set(*ours)
                second.set(*theirs)
                results = at_once(*((mount, "random 1 MiB reads")
                                    for mount in first.mounts + second.mounts))
                speeds = [sum(result["bw_bytes"] for result in half) / MIB
                          for half in (results[:4], results[4:])]
                print(f"slow drives: with {' '.join(ours)} {speeds[0]:.0f} MiB/s, the other "
                      f"{speeds[1]:.0f}; ratio {speeds[0] / speeds[1]:.2f}")


def mixed(realm: Realm, rounds: int) -> None:
    """Each round measures what the tenants get alone, and states a throughput by that."""
    with volume(realm, "reader") as reader, volume(realm, "writer") as writer, \
            volume(realm, "storm") as storm:
        def bench(label: str) -> Any:
            rows = json.loads(run("bulkhead", "bench", reader.mounts[0], "--writer",
                                  writer.mounts[0], "--storm", storm.mounts[0], "--json",
                                  "--size", "1G", "--duration", "5"))
            rows = rows["workloads"]
            print(f"{label}: reader's p99 {rows[0]['p99_us'] / 1e3:.2f} ms alone, "
                  f"{rows[3]['p99_us'] / 1e3:.2f} mixed; writer "
                  f"{rows[1]['bytes_per_sec'] / 1e6:.0f} MB/s, "
                  f"{rows[4]['bytes_per_sec'] / 1e6:.0f}; "
                  f"storm {rows[2]['operations_per_sec']:.0f} a second, "
                  f"{rows[5]['operations_per_sec']:.0f}", flush=True)
            return rows

        for _ in range(rounds):
            reader.set()
            storm.set()
            realm.cli("storageset", "set", "default", "--bandwidth", "none")
            alone = bench("without QoS")
            stated = 0.55 * alone[1]["bytes_per_sec"] + 1.25 * alone[0]["bytes_per_sec"]
            realm.cli("storageset", "set", "default", "--bandwidth", f"{stated / MIB:.0f}M")
            reader.set("--min-bandwidth", "200M")
            storm.set("--max-metadata-ops", "1000")
            bench(f"with QoS ({stated / MIB:.0f}M stated)")


def main() -> None:
    parts = {"caps": caps, "shares": shares, "drives": drives, "mixed": mixed}
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for name in options.only:
        with local_realm(options.scratch.resolve()) as realm:
            parts[name](realm, options.rounds)


if __name__ == "__main__":
    main()
