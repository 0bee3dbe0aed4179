"""Random changes to a few files, checked against byte arrays. A failure's name has its seed."""

import mmap
import os
import random

import pytest

import syscalls
from harness import KIB, MIB

STEPS = int(os.environ.get("BULKHEAD_MODEL_STEPS", 700))
FIRST_SEED = int(os.environ.get("BULKHEAD_MODEL_SEED", 1))
FILE_MAX_BYTES = 12 * MIB


class Model:
    """Each action takes a descriptor, on any of `roots`, and the bytes that the file must hold."""

    def __init__(self, seed, roots):
        self.random = random.Random(seed)
        self.noise = self.random.randbytes(FILE_MAX_BYTES)
        self.roots = roots
        self.files = {f"file-{index}": bytearray() for index in range(3)}
        self.descriptors = {}
        self.unordered = {}  # by descriptor: its file, and the ranges that it may still buffer

    def order_after_others(self, fd, content, start, end):
        """Overlapping writes from two hosts are the one case that needs an fsync in between."""
        for other, (theirs, ranges) in list(self.unordered.items()):
            if other != fd and theirs is content and any(a < end and start < b for a, b in ranges):
                os.fsync(other)
                del self.unordered[other]
        self.unordered.setdefault(fd, (content, []))[1].append((start, end))

    def close_one(self, path):
        self.unordered.pop(self.descriptors[path], None)
        os.close(self.descriptors.pop(path))

    def close(self):
        for path in list(self.descriptors):
            self.close_one(path)

    def length(self):
        return self.random.choice([self.random.randint(1, limit) for limit in (
            16, 5 * KIB, 5 * KIB, 70 * KIB, 70 * KIB, 600 * KIB, 5 * MIB)] + [4096, 4080, MIB])

    def range(self, content):
        offset = self.random.choice([len(content), self.random.randint(0, len(content) + 9000),
                                     self.random.randint(0, len(content)) // 4096 * 4096])
        offset = min(offset, FILE_MAX_BYTES - 1)
        return offset, min(self.length(), FILE_MAX_BYTES - offset)

    def data(self, length):
        start = self.random.randint(0, len(self.noise) - length)
        return self.noise[start:start + length]

    @staticmethod
    def put(content, offset, data):
        content.extend(bytes(max(offset - len(content), 0)))
        content[offset:offset + len(data)] = data

    def write(self, fd, content):
        offset, length = self.range(content)
        data = self.data(length)
        self.order_after_others(fd, content, offset, offset + length)
        assert os.pwrite(fd, data, offset) == length
        self.put(content, offset, data)

    def append(self, fd, content):
        data = self.data(min(self.length(), FILE_MAX_BYTES - len(content)))
        with open(f"/proc/self/fd/{fd}", "ab") as file:
            file.write(data)
        content.extend(data)

    def truncate(self, fd, content):
        size = self.range(content)[0]
        os.ftruncate(fd, size)
        self.put(content, size, b"")
        del content[size:]

    def zero(self, fd, content):
        offset, length = self.range(content)
        keep = self.random.random() < 0.5
        mode = syscalls.PUNCH_HOLE | syscalls.KEEP_SIZE if keep else syscalls.ZERO_RANGE
        syscalls.fallocate(fd, mode, offset, length)
        size = len(content)
        self.put(content, offset, bytes(length))
        if keep:
            del content[size:]

    def copy(self, fd, content):
        """From any file that this host has open, the target too."""
        root = next(path.parent for path, other in self.descriptors.items() if other == fd)
        path = self.random.choice([path for path in self.descriptors if path.parent == root])
        source, original = self.descriptors[path], self.files[path.name]
        offset, length = self.range(content)
        start = self.random.randint(0, len(original))
        data = original[start:start + length]
        os.fstat(source)  # the kernel cuts the range to the size that it knows
        if source == fd and abs(start - offset) < len(data):
            with pytest.raises(OSError, match="Invalid argument"):
                os.copy_file_range(source, fd, length, start, offset)
        elif data:
            self.order_after_others(fd, content, offset, offset + len(data))
            assert os.copy_file_range(source, fd, length, start, offset) == len(data)
            self.put(content, offset, data)

    def store(self, fd, content):
        offset, length = self.range(content)
        data = self.data(max(min(length, len(content) - offset), 0))
        if data:
            with mmap.mmap(fd, 0) as mapping:
                mapping[offset:offset + len(data)] = data
                if self.random.random() < 0.5:
                    mapping.flush()
            self.put(content, offset, data)

    def load(self, fd, content):
        offset, length = self.range(content)
        if content:
            flags = self.random.choice([mmap.MAP_SHARED, mmap.MAP_PRIVATE])
            with mmap.mmap(fd, 0, flags=flags, prot=mmap.PROT_READ) as mapping:
                same = mapping[offset:offset + length] == content[offset:offset + length]
            assert same, f"mapping of {length} at {offset}"

    def read(self, fd, content):
        offset, length = self.range(content)
        same = os.pread(fd, length, offset) == content[offset:offset + length]
        assert same, f"read of {length} at {offset}"
        assert os.fstat(fd).st_size == len(content)
        self.unordered = {other: entry for other, entry in self.unordered.items()
                          if entry[0] is not content}

    def sync(self, fd, content):
        os.fsync(fd)

    def step(self):
        name = self.random.choice(list(self.files))
        path = self.random.choice(self.roots) / name
        if path not in self.descriptors:
            self.descriptors[path] = os.open(path, os.O_RDWR | os.O_CREAT)
        action = self.random.choice([self.write] * 5 + [self.read] * 4 + [
            self.append, self.truncate, self.zero, self.copy, self.store, self.load, self.sync])
        action(self.descriptors[path], self.files[name])
        if self.random.random() < 0.05:
            self.close_one(path)

    def check_all(self):
        for root in self.roots:
            for name, content in self.files.items():
                same = ((root / name).read_bytes() if (root / name).exists() else b"") == content
                assert same, f"{root / name} differs"


@pytest.mark.parametrize("seed, cipher, hosts, steps", [
    (FIRST_SEED, "aes-256-xts", 1, STEPS // 2), (FIRST_SEED + 2, "none", 1, STEPS // 4),
    (FIRST_SEED + 4, "aes-256-gcm", 3, STEPS // 2),
    *(pytest.param(FIRST_SEED + index, cipher, hosts, STEPS, marks=pytest.mark.soak)
      for index, (cipher, hosts) in enumerate([
          ("aes-256-xts", 1), ("aes-256-gcm", 1), ("none", 1), ("aes-256-xts", 2),
          ("aes-256-gcm", 3)]))])
def test_files_match_the_model(make_realm, seed, cipher, hosts, steps):
    realm = make_realm("--cipher", cipher)
    model = Model(seed, [realm.mnt] + [realm.mount().path for _ in range(hosts - 1)])
    try:
        for step in range(1, steps + 1):
            model.step()
            if step % 175 == 0:
                model.close()
                realm.remount()
                model.check_all()
    finally:
        model.close()
    model.check_all()
