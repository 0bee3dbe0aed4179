"""Flips bits in a running server's packs."""

import contextlib
import mmap
import os
from pathlib import Path
from random import Random

from hosts import opened

BLOCK_BYTES = 4096


def allocated_runs(fd: int) -> list[range]:
    runs = []
    end = 0
    with contextlib.suppress(OSError):  # ENXIO after the last
        while True:
            start = os.lseek(fd, end, os.SEEK_DATA)
            end = os.lseek(fd, start, os.SEEK_HOLE)
            runs.append(range(start, end, BLOCK_BYTES))
    return runs


def flip_in(pack: Path, random: Random, count: int) -> int:
    flipped = 0
    # Direct I/O touches just one block. The page cache could write back stale neighbours.
    with opened(None, pack, os.O_RDWR | os.O_DIRECT) as fd, mmap.mmap(-1, BLOCK_BYTES) as block:
        offsets = [offset for run in allocated_runs(fd) for offset in run]
        for offset in random.sample(offsets, min(count, len(offsets))):
            if os.preadv(fd, [block], offset) != BLOCK_BYTES:
                continue
            # Zeros are room ahead, or a header's padding, and nothing reads them.
            if places := [place for place, byte in enumerate(block[:]) if byte]:
                block[random.choice(places)] ^= 1 << random.randrange(8)
                os.pwrite(fd, block, offset)
                flipped += 1
    return flipped


def flip_bits(target: Path, random: Random) -> int:
    """In headers, checksums and data alike. Returns how many."""
    flipped = 0
    for pack in sorted(target.glob("packs/*.pack")):
        with contextlib.suppress(FileNotFoundError):
            flipped += flip_in(pack, random, random.randint(4, 40))
    return flipped
