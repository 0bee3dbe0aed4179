"""The drill's command line."""

import argparse
import os
import random
import sys
from dataclasses import dataclass
from pathlib import Path

DATA_SHARDS = 4
PARITY_SHARDS = 2
MDS_COUNT = 3


@dataclass(frozen=True)
class Settings:
    scratch: Path
    programs: Path
    faults: int
    seed: int
    only: list[str]
    servers: int
    mounts: int
    lease_ms: int
    grace_sec: int
    pause_ms: int
    patience_sec: int
    keep: bool


def parse(kinds: list[str]) -> Settings:
    parser = argparse.ArgumentParser(
        prog="drill", formatter_class=argparse.ArgumentDefaultsHelpFormatter,
        description="Runs a self-checking workload on a real realm under faults. Needs root.")

    def number(name: str, default: int, least: int, most: int, text: str) -> None:
        def whole_number(word: str) -> int:
            if not least <= int(word) <= most:
                raise argparse.ArgumentTypeError(f"give a number from {least} to {most}")
            return int(word)
        parser.add_argument(name, type=whole_number, default=default, metavar="N", help=text)

    parser.add_argument("scratch", type=Path,
                        help="a directory on ext4; the drill makes one of its own inside")
    parser.add_argument("--programs", type=Path, metavar="DIR", help="where bulkhead is",
                        default=os.environ.get("BULKHEAD_BIN")
                        or Path(__file__).resolve().parents[2] / "build/bin")
    number("--faults", 100, 0, 10**9, "how many faults to cause")
    number("--seed", random.randrange(10**6), 0, 10**18, "fixes the choices, but not the timing")
    parser.add_argument("--only", nargs="+", choices=kinds, default=kinds, metavar="KIND",
                        help="the kinds of fault")
    number("--servers", 8, DATA_SHARDS + PARITY_SHARDS, 32, "storage servers")
    number("--mounts", 3, 2, 16, "clients")
    number("--lease-ms", 2500, 500, 60000, "the MDS's lease_ms; raise it on a busy machine")
    number("--grace-sec", 1, 1, 600, "how long a server may be down before repair begins")
    number("--pause-ms", 8, 1, 1000, "each program's mean pause between steps")
    number("--patience-sec", 90, 5, 3600, "a call or a recovery that takes longer has hung")
    parser.add_argument("--keep", action="store_true", help="keep the files of a run that passed")
    arguments = parser.parse_args()
    arguments.scratch = arguments.scratch.resolve()
    arguments.programs = arguments.programs.resolve()
    if not arguments.scratch.is_dir():
        sys.exit(f"drill: {arguments.scratch} is not a directory: make it first")
    if not (arguments.programs / "bulkhead").exists():
        sys.exit(f"drill: {arguments.programs} has no bulkhead: build it, or give --programs")
    if os.geteuid() != 0:
        sys.exit("drill: namespaces and mounts need root: use sudo")
    return Settings(**vars(arguments))
