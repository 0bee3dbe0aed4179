"""What bulkhead.ko leaves in the guest's memory: no allocation, and no key."""

import collections
import contextlib
import mmap
import os
import re
import struct
from pathlib import Path

import pytest

from guest_kernel import store
from harness import MIB, kernel_counters, run, succeeded, wait_until
from test_durability import check

pytestmark = pytest.mark.soak

ROUNDS = 50
WARM_ROUNDS = 10
NOISE_PAGES = 256
TRACING = Path("/sys/kernel/tracing")


def numbers(path):
    return {name: int(value)
            for name, value in re.findall(r"^(\S+?):? +(\d+)", Path(path).read_text(), re.M)}


def unowned_pages():
    """Those that are neither free nor on any of the kernel's books, as a driver's own are."""
    kib = numbers("/proc/meminfo")
    known = "MemFree", "Active", "Inactive", "Unevictable", "Slab", "PageTables"
    spare = sum(map(int, re.findall(r"count: +(\d+)", Path("/proc/zoneinfo").read_text())))
    return (kib["MemTotal"] - sum(kib[name] for name in known)) * 1024 // mmap.PAGESIZE - spare


def census():
    """The live objects of each slab cache, and "pages"."""
    os.sync()
    for _ in range(2):
        Path("/proc/sys/vm/drop_caches").write_text("3")
    for cache in Path("/sys/kernel/slab").iterdir():
        if not cache.is_symlink():
            (cache / "shrink").write_text("1")
    return collections.Counter(numbers("/proc/slabinfo"), pages=unowned_pages())


def one_round(realm, files):
    succeeded(run("insmod", os.environ["BULKHEAD_MODULE"]))
    mount = realm.mount("--kernel")
    check(mount.path, files)
    written = store(mount.path, "new", MIB + 5)
    check(mount.path, written)
    with open(mount.path / "new", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[7] ^= 1
    moved = kernel_counters(mount.path)
    assert moved["read_kernel"] and moved["written_kernel"], moved
    assert mount.unmount() == 0
    wait_until(lambda: run("rmmod", "bulkhead").returncode == 0)


def test_rounds_of_loading_and_unloading_leak_nothing(small_realm):
    files = store(small_realm.mnt, "old", MIB)
    small_realm.unmount()
    half = (ROUNDS - WARM_ROUNDS) // 2
    counts = []
    succeeded(run("rmmod", "bulkhead"))
    try:
        for rounds in WARM_ROUNDS, half, half:
            for _ in range(rounds):
                one_round(small_realm, files)
            counts.append(census())
    finally:
        run("insmod", os.environ["BULKHEAD_MODULE"])
    # Noise goes both ways, but a leak adds at least one a round to both halves.
    steady = (counts[1] - counts[0]) & (counts[2] - counts[1])
    print("grew in both halves by", steady)
    assert steady.pop("pages", 0) < NOISE_PAGES
    assert {cache: count for cache, count in steady.items() if count >= half} == {}


@contextlib.contextmanager
def keys_set():
    """Gives a set, which afterwards has the first two words of each half of each XTS key.

    The words are kept apart, here and in the trace, so that a search does not find these copies.
    """
    words = " ".join(f"word{at}=+{at}($arg2):x64 bytes{at}=$arg3:u32" for at in (0, 8, 32, 40))
    found = set()
    succeeded(run("mount", "-t", "tracefs", "none", TRACING))
    try:
        (TRACING / "kprobe_events").write_text(f"p:setkey crypto_skcipher_setkey {words}\n")
        (TRACING / "events/kprobes/setkey/enable").write_text("1")
        yield found
        for line in (TRACING / "trace").read_text().splitlines():
            if "bytes0=64" in line:
                key = [int(word, 16) for word in re.findall(r"word\d+=(\w+)", line)]
                # What overwrites a key is mostly zeros, and no secret.
                found |= {half for half in (tuple(key[:2]), tuple(key[2:])) if all(half)}
    finally:
        (TRACING / "events/kprobes/setkey/enable").write_text("0")
        (TRACING / "kprobe_events").write_text("")
        succeeded(run("umount", TRACING))


def physical_memory():
    """In pieces, free pages too, but for those pieces that were never used."""
    piece, empty = bytearray(MIB), bytes(MIB)
    with open("/proc/kcore", "rb", buffering=0) as core:
        table, count = struct.unpack("<32xQ16xH", core.read(58))
        segments = struct.iter_unpack("<I4xQQQQ16x", os.pread(core.fileno(), 56 * count, table))
        for kind, offset, address, physical, length in segments:
            is_direct_map = kind == 1 and physical != 2**64 - 1 and address < 0xffffffff80000000
            for done in range(0, length if is_direct_map else 0, MIB):
                os.preadv(core.fileno(), [memoryview(piece)[:length - done]], offset + done)
                if piece != empty:
                    yield piece


def in_memory(keys):
    found = set()
    for piece in physical_memory():
        for first, second in keys:
            at = -1
            while (at := piece.find(first.to_bytes(8, "little"), at + 1)) >= 0:
                if int.from_bytes(piece[at + 8:at + 16], "little") == second:
                    found.add((first, second))
    return found


def test_no_chunk_key_outlives_the_mount(small_realm):
    """Poison in freed memory would hide a key that was not wiped, so this is best run without."""
    small_realm.unmount()
    mount = small_realm.mount("--kernel")
    store(mount.path, "first", MIB)  # a cipher's first use may run its self-tests, with known keys
    with keys_set() as keys:
        check(mount.path, store(mount.path, "secret", MIB))
    assert keys and mount.unmount() == 0
    # The search must be able to find something.
    decoy = os.urandom(16)
    planted = struct.unpack("<QQ", decoy)
    assert in_memory(keys | {planted}) == {planted}
