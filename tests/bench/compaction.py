#!/usr/bin/env python3
"""Compares compacted data with a fresh copy: its space, and a cold read.

Needs root, and `bulkhead` on PATH. Fails if the space is over 1.5 times the fresh copy's, if the
read takes over twice as long, or if compaction does not stop."""

import argparse
import hashlib
import os
import random
import statistics
import sys
import time
from pathlib import Path
from typing import Callable

from realm import Realm, local_realm, run, wait_until

KIB = 1 << 10
MIB = 1 << 20
FILES_PER_DIRECTORY = 1000
SYNC_EVERY = 1000  # overwrites
READS = 5
STILL_SEC = 25  # longer than the planner's quiet time, and than a sweep's echo

Fill = Callable[[Path, argparse.Namespace, bool], None]


def sync(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    os.fsync(fd)
    os.close(fd)


def overwritten_file(mnt: Path, options: argparse.Namespace, fresh: bool) -> None:
    rng = random.Random(1)
    data = bytearray().join(rng.randbytes(MIB) for _ in range(options.file_mib))
    with open(mnt / "file", "wb") as file:
        if not fresh:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        for index in range(options.overwrites):
            offset = rng.randrange(0, len(data), 4 * KIB)
            data[offset:offset + 4 * KIB] = block = rng.randbytes(4 * KIB)
            if not fresh:
                os.pwrite(file.fileno(), block, offset)
                if index % SYNC_EVERY == 0:
                    os.fsync(file.fileno())
        if fresh:
            file.write(data)


def thinned_files(mnt: Path, options: argparse.Namespace, fresh: bool) -> None:
    kept = set(random.Random(1).sample(range(options.files), options.files // 10))
    paths = [mnt / f"{index // FILES_PER_DIRECTORY:04}" / f"{index:07}"
             for index in range(options.files)]
    for index, path in enumerate(paths):
        if index % FILES_PER_DIRECTORY == 0:
            path.parent.mkdir()
        if index in kept or not fresh:
            path.write_bytes(random.Random(index).randbytes(options.file_kib * KIB))
    sync(mnt)
    for index, path in enumerate(paths):
        if index not in kept and not fresh:
            path.unlink()


def stored_bytes(realm: Realm) -> int:
    """All that the targets take on their drives: packs, with their parity, and indexes."""
    total = 0
    for path in realm.directory.glob("server-*/data/**/*"):
        try:
            total += path.stat().st_blocks * 512
        except FileNotFoundError:
            continue
    return total


def progress(realm: Realm) -> tuple[bool, int]:
    volume = realm.report("volume", "show", "demo/data")
    return volume["compacting"], volume["compacted_bytes"]


def cold_read(realm: Realm) -> tuple[float, bytes]:
    """By a new client. The servers keep no data in memory."""
    realm.remount()
    paths = sorted(path for path in realm.mnt.rglob("*") if path.is_file())
    digest = hashlib.sha256()
    for path in paths:
        digest.update(path.read_bytes())
    buffer = bytearray(MIB)
    seconds = []
    for _ in range(READS):
        realm.remount()
        began = time.monotonic()
        for path in paths:
            with open(path, "rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass
        seconds.append(time.monotonic() - began)
    return statistics.median(seconds), digest.digest()


def measure(fill: Fill, options: argparse.Namespace, fresh: bool) -> tuple[int, float, bytes]:
    with local_realm(options.scratch) as realm:
        fill(realm.mnt, options, fresh)
        sync(realm.mnt)
        run("umount", realm.mnt)
        began, at_first = time.monotonic(), stored_bytes(realm)
        time.sleep(2)  # for the MDS to purge what was removed
        wait_until(lambda: time.sleep(0.5) or not progress(realm)[0])
        seconds, settled = time.monotonic() - began, progress(realm)
        time.sleep(2 if fresh else STILL_SEC)
        if progress(realm) != settled:
            sys.exit("compaction did not stop")
        space = stored_bytes(realm)
        realm.up()
        read_sec, digest = cold_read(realm)
    print(f"  {'fresh' if fresh else 'compacted':10} {at_first / MIB:.1f} MiB, then "
          f"{space / MIB:.1f} MiB; moved {settled[1] / MIB:.1f} MiB and stopped after "
          f"{seconds:.0f} s; cold read {read_sec:.3f} s", flush=True)
    return space, read_sec, digest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--only", choices=["overwrites", "deletions"])
    parser.add_argument("--overwrites", type=int, default=100000)
    parser.add_argument("--file-mib", type=int, default=256, help="of the overwritten file")
    parser.add_argument("--files", type=int, default=100000)
    parser.add_argument("--file-kib", type=int, default=16, help="of each small file")
    options = parser.parse_args()
    missed = []
    for name, fill in {"overwrites": overwritten_file, "deletions": thinned_files}.items():
        if options.only not in (None, name):
            continue
        print(name, flush=True)
        fresh_bytes, fresh_sec, expected = measure(fill, options, fresh=True)
        space, read_sec, digest = measure(fill, options, fresh=False)
        if digest != expected:
            sys.exit("the compacted data differs from the fresh copy")
        print(f"  space {space / fresh_bytes:.2f} times,",
              f"cold read {read_sec / fresh_sec:.2f} times")
        if space > 1.5 * fresh_bytes or read_sec > 2 * fresh_sec:
            missed.append(name)
    if missed:
        sys.exit(f"over the limits: {', '.join(missed)}")


if __name__ == "__main__":
    main()
