#!/usr/bin/env python3
"""Times snapshots and clones of a volume of many files. Needs root, and `bulkhead` on PATH."""

import argparse
import os
import statistics
import time
from pathlib import Path

from realm import Realm, local_realm

FILES_PER_DIRECTORY = 1000
ROUNDS = 10


def make_files(directory: Path, count: int) -> None:
    directory.mkdir()
    for index in range(count):
        fd = os.open(f"{directory}/{index}", os.O_WRONLY | os.O_CREAT)
        os.write(fd, b"x" * 100)
        os.close(fd)


def timed(realm: Realm, *words: str) -> float:
    began = time.monotonic()
    realm.cli(*words)
    return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--files", type=int, default=1000000)
    parser.add_argument("--mds", default="1")
    options = parser.parse_args()
    seconds: dict[str, list[float]] = {}
    with local_realm(options.scratch, "--mds", options.mds) as realm:
        for index in range(options.files // FILES_PER_DIRECTORY):
            make_files(realm.mnt / f"d{index}", FILES_PER_DIRECTORY)
        for index in range(ROUNDS):
            # So that each snapshot has buffered changes to wait for.
            make_files(realm.mnt / f"new{index}", FILES_PER_DIRECTORY)
            snapshot, clone = f"demo/data@s{index}", f"demo/c{index}"
            for name, words in {"snapshot": ("snapshot", "create", snapshot),
                                "clone": ("volume", "clone", snapshot, clone),
                                "snapshot, unmounted": ("snapshot", "create", f"{clone}@s"),
                                "rollback": ("volume", "rollback", f"{clone}@s")}.items():
                seconds.setdefault(name, []).append(timed(realm, *words))
        seconds["du of the volume"] = [timed(realm, "du", "demo/data")]
        seconds["du of a tree"] = [timed(realm, "du", "demo/data", "/", "--depth", "1")]
    for name, values in seconds.items():
        print(f"{name:20} median {statistics.median(values):.3f} s, most {max(values):.3f} s")


if __name__ == "__main__":
    main()
