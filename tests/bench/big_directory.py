#!/usr/bin/python3
"""Times cold listings of directories of several sizes. Needs root, and `bulkhead` on PATH.

    tests/bench/big_directory.py SCRATCH [FILES...]
"""

import argparse
import os
import re
import shutil
import subprocess
import time
from pathlib import Path


def bulkhead(*words):
    subprocess.run(["bulkhead", *words], check=True, stdout=subprocess.DEVNULL)


def remount(realm):
    subprocess.run(["umount", realm / "mnt"], check=True)
    bulkhead("local", "up", realm)


def peak_mib(realm, daemon):
    status = Path(f"/proc/{int((realm / daemon / 'pid').read_text())}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) // 1024


def list_cold(realm, directory, count, with_stat):
    remount(realm)
    start = time.perf_counter()
    for seen, entry in enumerate(os.scandir(directory), 1):
        if seen == 1:
            first_ms = (time.perf_counter() - start) * 1e3
        if with_stat:
            entry.stat()
    each_us = (time.perf_counter() - start) * 1e6 / count
    assert seen == count
    print(f"| {count:,} | {'names and stat' if with_stat else 'names'} | {first_ms:.0f} "
          f"| {each_us:.1f} | {peak_mib(realm, 'client')} | {peak_mib(realm, 'mds-0')} |",
          flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scratch", type=Path)
    parser.add_argument("files", type=int, nargs="*", default=[100_000, 1_000_000])
    arguments = parser.parse_args()
    realm = arguments.scratch.resolve() / f"big-directory-{os.getpid()}"
    bulkhead("local", "up", realm)
    try:
        print("| files | listing | first entry (ms) | per file (us) | client (MiB) | MDS (MiB) |")
        print("|---" * 6 + "|")
        for count in arguments.files:
            directory = realm / "mnt" / str(count)
            directory.mkdir()
            remount(realm)
            start = time.perf_counter()
            for index in range(count):
                os.mknod(directory / f"sample-{index:08}.jpg")
            each_us = (time.perf_counter() - start) * 1e6 / count
            print(f"| {count:,} | (creating) | | {each_us:.1f} | {peak_mib(realm, 'client')} "
                  f"| {peak_mib(realm, 'mds-0')} |", flush=True)
            for with_stat in (False, True):
                list_cold(realm, directory, count, with_stat)
    finally:
        bulkhead("local", "down", realm)
        shutil.rmtree(realm)


if __name__ == "__main__":
    main()
