#!/usr/bin/python3
"""Measures what a realm costs. Needs root, fio, etcd, ss, and `bulkhead` on PATH.

    tests/bench/limits.py SCRATCH [--only sizes cpu fetch idle] [--small-mib 2048] ...

sizes   speed and peak memory with a small file, a large one, and as many bytes in small ones
cpu     CPU seconds per GB written and read
fetch   bytes fetched from the servers per byte of random 16 KiB reads
idle    the CPU that an idle realm uses
"""

import argparse
import json
import mmap
import os
import re
import shutil
import statistics
import time
from pathlib import Path
from random import Random
from typing import Iterable, NamedTuple, Sequence

from realm import Realm, local_realm, run

MIB = 1 << 20
BLOCK_MIB = 4
READ_BYTES = 16 << 10
STORED_PER_BYTE = 1.6  # 4+2, and some room
DAEMONS = ("client", "server-*", "mds-*")


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_heading(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def medians(rows: Iterable[Sequence[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*rows)]


def pids(realm: Realm, daemons: str) -> list[int]:
    return [int(path.read_text()) for path in realm.directory.glob(f"{daemons}/pid")]


def peak_mib(realm: Realm, daemons: str) -> float:
    """Of the largest of them, since it started."""
    return max(int(line.split()[1]) for pid in pids(realm, daemons)
               for line in Path(f"/proc/{pid}/status").read_text().splitlines()
               if line.startswith("VmHWM:")) / 1024


def cpu_sec(realm: Realm, daemons: str) -> float:
    """From the clocks that clock_getcpuclockid names, which are finer than /proc's ticks."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids(realm, daemons))


def chill(realm: Realm) -> None:
    """A new mount has no pages and its client no data, and servers read with O_DIRECT."""
    realm.remount()
    os.sync()


class Stream(NamedTuple):
    mb_per_sec: float
    cpu_sec: float  # without fio's start, which takes a tenth of a second


def stream(realm: Realm, size_mib: int, direction: str, name: str = "file") -> Stream:
    """One file from start to end. A write includes its fsync."""
    extra = ["--create_on_open=1", "--end_fsync=1"] if direction == "write" else []
    report = run("fio", "--name=file", f"--directory={realm.mnt}", f"--filename={name}",
                 f"--size={size_mib}m", f"--bs={BLOCK_MIB}m", "--fallocate=none",
                 f"--rw={direction}", *extra, "--output-format=json")
    job = json.loads(report)["jobs"][0]
    assert job[direction]["io_bytes"] == size_mib * MIB
    return Stream(job[direction]["bw_bytes"] / 1e6,
                  (job["usr_cpu"] + job["sys_cpu"]) / 100 * job["job_runtime"] / 1e3)


def measure_sizes(arguments: argparse.Namespace) -> None:
    """Each row has a new realm, so that it does not pay for reclaiming the one before.

    Many disks slow down after a burst. A run of small files tells that from a cost of size.
    """
    def speed(realm: Realm, count: int, size_mib: int, direction: str) -> float:
        return statistics.harmonic_mean(
            stream(realm, size_mib, direction, f"file{i}").mb_per_sec for i in range(count))

    def once(count: int, size_mib: int) -> list[float]:
        os.sync()
        with local_realm(arguments.scratch) as realm:
            written = speed(realm, count, size_mib, "write")
            writer_mib = peak_mib(realm, "client")
            chill(realm)
            read = speed(realm, count, size_mib, "read")
            return [written, read, writer_mib, *(peak_mib(realm, name) for name in DAEMONS)]

    small_mib, large_mib = arguments.small_mib, arguments.large_mib
    cases = [(1, small_mib), (max(large_mib // small_mib, 1), small_mib), (1, large_mib)]
    rounds = [[once(*case) for case in cases] for _ in range(arguments.rounds)]
    print_heading("Files (MiB)", "median write (MB/s)", "cold read (MB/s)",
                  "peak MiB: client writing", "client reading", "largest server", "MDS")
    for (count, size_mib), rows in zip(cases, zip(*rounds)):
        figures = [*medians(row[:2] for row in rows), *map(max, zip(*(row[2:] for row in rows)))]
        print_row(f"{count} of {size_mib:,}", *(f"{figure:,.0f}" for figure in figures))


def machine_cpu_sec() -> float:
    user, nice, system, _, _, hard, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + hard + soft) / os.sysconf("SC_CLK_TCK")


def measure_cpu(arguments: argparse.Namespace) -> None:
    """The whole machine also has the kernel's own threads, fio's start and whatever else runs."""
    def counters(realm: Realm) -> list[float]:
        return [*(cpu_sec(realm, name) for name in DAEMONS), machine_cpu_sec()]

    def costs(realm: Realm, direction: str) -> list[float]:
        chill(realm)
        before = counters(realm)
        speed, workload = stream(realm, arguments.small_mib, direction)
        *daemons, machine = (end - start for start, end in zip(before, counters(realm)))
        seconds = [*daemons, workload, sum(daemons) + workload, machine]
        gigabytes = arguments.small_mib * MIB / 1e9
        return [speed, *(figure / gigabytes for figure in seconds)]

    rounds: dict[str, list[list[float]]] = {"write": [], "read": []}
    for _ in range(arguments.rounds):
        with local_realm(arguments.scratch) as realm:
            for direction, rows in rounds.items():
                rows.append(costs(realm, direction))
    print_heading("Median CPU seconds per GB", "at MB/s", "client", "servers", "MDS", "workload",
                  "together", "whole machine")
    for direction, rows in rounds.items():
        speed, *seconds = medians(rows)
        print_row(direction, f"{speed:,.0f}", *(f"{figure:.3f}" for figure in seconds))


def received_bytes(realm: Realm) -> dict[tuple[str, str], int]:
    """By each TCP connection from the client to a storage server, headers and checksums too."""
    servers = {address for config in realm.directory.glob("server-*/config")
               for address in re.findall(r"^listen = (\S+)", config.read_text(), re.M)}
    owner = f"pid={pids(realm, 'client')[0]},"
    counts = {}
    for line in run("ss", "--tcp", "--info", "--numeric", "--processes", "--no-header",
                    "--oneline").splitlines():
        ours, theirs = line.split()[3:5]
        if owner in line and theirs in servers:
            counts[ours, theirs] = sum(map(int, re.findall(r"bytes_received:(\d+)", line)))
    return counts


def fetched_per_byte(realm: Realm, offsets: list[int], flags: int) -> float:
    chill(realm)
    before = received_bytes(realm)
    with open(os.open(realm.mnt / "file", os.O_RDONLY | flags), "rb") as file, \
            mmap.mmap(-1, READ_BYTES) as piece:
        for offset in offsets:
            if os.preadv(file.fileno(), [piece], offset) != READ_BYTES:
                raise ValueError(f"a short read at {offset}")
        time.sleep(0.5)  # for what was asked for ahead
        after = received_bytes(realm)
    if not after or before.keys() - after.keys():
        raise ConnectionError("the client closed a connection, and its count went with it")
    return (sum(after.values()) - sum(before.values())) / (len(offsets) * READ_BYTES)


def measure_fetch(arguments: argparse.Namespace) -> None:
    """The reads cover a hundredth of the file, so that few can find their bytes in a cache."""
    size_bytes = arguments.small_mib * MIB
    count = size_bytes // READ_BYTES // 100
    with local_realm(arguments.scratch) as realm:
        stream(realm, arguments.small_mib, "write")
        print_heading(f"Bytes fetched per byte, {count:,} random reads of 16 KiB", "plain",
                      "O_DIRECT")
        for name, step in (("aligned", READ_BYTES), ("unaligned", 1)):
            offsets = Random(0).sample(range(0, size_bytes - READ_BYTES, step), count)
            print_row(name, *(f"{fetched_per_byte(realm, offsets, flags):.2f}"
                              for flags in (0, os.O_DIRECT)))


def measure_idle(arguments: argparse.Namespace) -> None:
    """The realm is mounted and has been used."""
    groups = (*DAEMONS, "etcd")
    print_heading("Idle, in % of one core", "client", "servers", "MDS", "etcd", "together")
    for mds_count in (1, 3):
        with local_realm(arguments.scratch, "--mds", str(mds_count)) as realm:
            for direction in ("write", "read"):
                stream(realm, 16 * BLOCK_MIB, direction)
            realm.cli("status", "--wait")
            time.sleep(arguments.idle_sec / 4)
            before, began = [cpu_sec(realm, name) for name in groups], time.monotonic()
            time.sleep(arguments.idle_sec)
            shares = [100 * (cpu_sec(realm, name) - start) / (time.monotonic() - began)
                      for name, start in zip(groups, before)]
        print_row(f"{mds_count} MDS", *(f"{share:.2f}" for share in (*shares, sum(shares))))


def main() -> None:
    parts = {"sizes": measure_sizes, "cpu": measure_cpu, "fetch": measure_fetch,
             "idle": measure_idle}
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scratch", type=lambda word: Path(word).resolve())
    parser.add_argument("--small-mib", type=int, default=2048, help="also for cpu and fetch")
    parser.add_argument("--large-mib", type=int, default=20480)
    parser.add_argument("--rounds", type=int, default=3, help="of sizes and cpu")
    parser.add_argument("--idle-sec", type=float, default=60)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    arguments = parser.parse_args()
    sizes = [arguments.small_mib, *[arguments.large_mib] * ("sizes" in arguments.only)]
    if any(size <= 0 or size % BLOCK_MIB for size in sizes):
        parser.error(f"give sizes that are multiples of {BLOCK_MIB}")
    if arguments.rounds <= 0 or arguments.idle_sec <= 0:
        parser.error("give --rounds and --idle-sec above 0")
    if not arguments.scratch.is_dir():
        parser.error(f"{arguments.scratch} is not a directory: make it first")
    needed_mib = max(sizes) * STORED_PER_BYTE
    if shutil.disk_usage(arguments.scratch).free < needed_mib * MIB:
        parser.error(f"{arguments.scratch} needs {needed_mib:,.0f} MiB free: lower the sizes")
    for part in arguments.only:
        parts[part](arguments)


if __name__ == "__main__":
    main()
