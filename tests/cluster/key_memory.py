"""Looks for secrets where a core dump or swap would get them."""

import base64
import contextlib
import ctypes
import hashlib
import hmac
import os
import re
import struct
from pathlib import Path

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

PAGE_BYTES = os.sysconf("SC_PAGESIZE")


def expand(key, info):
    first = hmac.digest(key, info + b"\1", hashlib.sha256)
    return first + hmac.digest(key, first + info + b"\2", hashlib.sha256)


def unwrap(stored, outer):
    """The volume key, from the API's reply and the AES key that wraps it."""
    wrapped = base64.b64decode(stored["wrapped_key"])
    bound = (b"\1" + base64.b64decode(stored["realm"]) +
             int(stored["family"]).to_bytes(8, "little") +
             (stored["cipher"] == "aes-256-gcm").to_bytes(4, "little"))
    return AESGCM(outer).decrypt(wrapped[1:13], wrapped[13:], bound)


def halves(name, key):
    """AES's key schedules hold a key in pieces of 16 bytes."""
    return {f"{name} {at}": key[at:at + 16] for at in range(0, len(key), 16)}


def secrets_of(path, passphrase):
    """Opens a locked key file as docs/reference/keys.md says, and returns each key on the way."""
    data = bytes.fromhex(path.read_text().removeprefix("bulkhead-locked-key:"))
    version, passes, memory_kib, salt, nonce, sealed = struct.unpack("<BII16s12s48s", data)
    assert (version, passes, memory_kib) == (1, 3, 65536)
    stretched, size, argon2id = ctypes.create_string_buffer(32), ctypes.c_uint64, 2
    assert ctypes.CDLL("libsodium.so.23").crypto_pwhash(
        stretched, size(32), passphrase.encode(), size(len(passphrase.encode())), salt,
        size(passes), size(memory_kib << 10), argon2id) == 0
    key = AESGCM(stretched.raw).decrypt(nonce, sealed, data[:25])
    return (halves("stretched", stretched.raw) | halves("file", key) |
            halves("wrapping", expand(key, b"bulkhead wrap 1")[:32]))


def regions(pid):
    """All memory but files that are only read: start, end, whether undumped, whether locked."""
    for block in re.split(r"\n(?=[0-9a-f]+-)", Path(f"/proc/{pid}/smaps").read_text()):
        start, end, mode, _, _, inode = re.split(r"[ \n]+", block.replace("-", " ", 1))[:6]
        flags = block.rpartition("VmFlags:")[2].split()
        if mode[0] == "r" and (mode[1] == "w" or inode == "0") and "io" not in flags:
            yield int(start, 16), int(end, 16), "dd" in flags, "lo" in flags


def resident_pieces(memory, pagemap, start, end):
    """Most of a client's pools has never been touched."""
    entries = os.pread(pagemap.fileno(), (end - start) // PAGE_BYTES * 8, start // PAGE_BYTES * 8)
    for run in re.finditer(rb"[\x40-\xff]+", entries[7::8]):  # present, or swapped out
        with contextlib.suppress(OSError):  # the kernel's own pages, or just unmapped
            yield os.pread(memory.fileno(), len(run[0]) * PAGE_BYTES,
                           start + run.start() * PAGE_BYTES)


def search(pid, needles):
    """The names of those in memory that is locked and left out of dumps, and in any other."""
    found = {"guarded": set(), "exposed": set()}
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory, \
            open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pagemap:
        for start, end, undumped, locked in regions(pid):
            if undumped and not locked and end - start > 1 << 27:  # a sanitizer's shadow
                continue
            for piece in resident_pieces(memory, pagemap, start, end):
                found["guarded" if undumped and locked else "exposed"] |= {
                    name for name, needle in needles.items() if needle in piece}
    return found
