"""A family's volumes and snapshots under random changes and kills, checked against byte strings.

A failure's name has its seed.
"""

import contextlib
import os
import random
import threading

import pytest

from harness import KIB, MIB, SMALL, fsync_path, wait_until

STEPS = int(os.environ.get("BULKHEAD_FAMILY_STEPS", 110))
FIRST_SEED = int(os.environ.get("BULKHEAD_MODEL_SEED", 1))
NAMES = [f"file-{index}" for index in range(6)]
FILE_MAX_BYTES = 3 * MIB
MAX_VOLUMES = 3
MAX_SNAPSHOTS = 5


def pack_bytes(realm):
    return sum(sum(server.packs().values()) for server in realm.servers)


def assert_holds(root, files):
    assert sorted(os.listdir(root)) == sorted(files), root
    for name, content in files.items():
        same = (root / name).read_bytes() == content
        assert same, root / name


class Family:
    """Volumes and snapshots are both dicts of files. Nothing syncs: only snapshots and unmounts."""

    def __init__(self, realm, seed, cipher):
        self.realm = realm
        self.random = random.Random(seed)
        self.noise = self.random.randbytes(FILE_MAX_BYTES)
        realm.cli("volume", "create", "demo/first", "--storageset", "default", "--cipher", cipher)
        self.volumes = {"demo/first": {}}
        self.snapshots = {}
        self.mounts = {}
        self.serial = 0
        self.peak_bytes = 0

    def new_name(self):
        self.serial += 1
        return f"n{self.serial}"

    def root(self, volume, host=None):
        key = (volume, self.random.randrange(2) if host is None else host)
        if key not in self.mounts:
            self.mounts[key] = self.realm.mount(volume=volume)
        return self.mounts[key].path

    def unmount(self, volume):
        for key in [key for key in self.mounts if key[0] == volume]:
            assert self.mounts.pop(key).unmount() == 0

    def pick(self, table):
        return self.random.choice(sorted(table))

    def span(self, size):
        offset = self.random.choice([size, self.random.randint(0, size) // 4096 * 4096,
                                     self.random.randint(0, size + 9000)])
        offset = min(offset, FILE_MAX_BYTES - 1)
        length = self.random.randint(1, self.random.choice([50, 9 * KIB, 200 * KIB, 2 * MIB]))
        return offset, min(length, FILE_MAX_BYTES - offset)

    @contextlib.contextmanager
    def opened(self, root, name):
        """Closing orders overlapping writes from two hosts."""
        fd = os.open(root / name, os.O_RDWR | os.O_CREAT)
        try:
            yield fd
        finally:
            os.close(fd)

    @staticmethod
    def put(files, name, offset, data):
        old = files.get(name, b"")
        files[name] = old[:offset].ljust(offset, b"\0") + data + old[offset + len(data):]

    def write(self):
        volume, name = self.pick(self.volumes), self.random.choice(NAMES)
        files = self.volumes[volume]
        with self.opened(self.root(volume), name) as fd:
            for _ in range(self.random.choice([1, 1, 12])):
                offset, length = self.span(len(files.get(name, b"")))
                start = self.random.randint(0, len(self.noise) - length)
                assert os.pwrite(fd, self.noise[start:start + length], offset) == length
                self.put(files, name, offset, self.noise[start:start + length])

    def copy(self):
        volume = self.pick(self.volumes)
        files, root = self.volumes[volume], self.root(volume)
        source, target = self.random.sample(NAMES, 2)
        if not files.get(source):
            return
        start = self.random.choice([0, self.random.randrange(len(files[source]))])
        offset, length = self.span(len(files.get(target, b"")))
        data = files[source][start:start + length]
        with self.opened(root, source) as reader, self.opened(root, target) as writer:
            done = 0
            while done < len(data):
                step = os.copy_file_range(reader, writer, length - done, start + done,
                                          offset + done)
                assert step > 0
                done += step
        self.put(files, target, offset, data)

    def shrink(self):
        volume = self.pick(self.volumes)
        files = self.volumes[volume]
        if not files:
            return
        name = self.pick(files)
        if self.random.randrange(2):
            (self.root(volume) / name).unlink()
            del files[name]
        else:
            files[name] = files[name][:self.random.randint(0, len(files[name]))]
            os.truncate(self.root(volume) / name, len(files[name]))

    def thin_out(self):
        """Leaves a chunk that is mostly dead and that no snapshot holds."""
        volume, name = self.pick(self.volumes), self.random.choice(NAMES)
        with self.opened(self.root(volume), name) as fd:
            os.ftruncate(fd, 0)
            os.write(fd, self.noise)
            os.fsync(fd)
            size = self.random.randint(1, len(self.noise) // 20)
            os.ftruncate(fd, size)
            os.fsync(fd)
        self.volumes[volume][name] = self.noise[:size]
        return volume

    def await_compaction(self):
        def moved_bytes():
            return self.realm.json("volume", "show", volume)["compacted_bytes"]

        volume = self.thin_out()
        before = moved_bytes()
        wait_until(lambda: moved_bytes() > before)

    def command(self, *words):
        """With several MDS, one may die while the command runs."""
        if len(self.realm.all_mds) == 1 or self.random.randrange(6):
            self.realm.cli(*words)
            return
        killer = threading.Timer(self.random.uniform(0, 0.15),
                                 self.random.choice(self.realm.all_mds).kill)
        killer.start()
        try:
            self.realm.cli(*words)
        finally:
            killer.join()
        self.mend()

    def snapshot(self):
        if len(self.snapshots) == MAX_SNAPSHOTS:
            self.delete_snapshot()
        volume = self.pick(self.volumes)
        name = f"{volume}@{self.new_name()}"
        self.command("snapshot", "create", name)
        self.snapshots[name] = dict(self.volumes[volume])

    def clone(self):
        if self.snapshots and len(self.volumes) < MAX_VOLUMES:
            origin, name = self.pick(self.snapshots), f"demo/{self.new_name()}"
            self.command("volume", "clone", origin, name)
            self.volumes[name] = dict(self.snapshots[origin])

    def roll_back(self):
        choices = [name for name in self.snapshots if name.partition("@")[0] in self.volumes]
        if choices:
            name = self.pick(choices)
            volume = name.partition("@")[0]
            self.unmount(volume)
            self.command("volume", "rollback", name)
            self.volumes[volume] = dict(self.snapshots[name])

    def delete_snapshot(self):
        if self.snapshots:
            name = self.pick(self.snapshots)
            self.command("snapshot", "delete", name)
            del self.snapshots[name]

    def delete_volume(self, spare=1):
        if len(self.volumes) > spare:
            volume = self.pick(self.volumes)
            self.unmount(volume)
            self.command("volume", "delete", volume, "--force")
            del self.volumes[volume]

    def mend(self):
        self.realm.up()
        if len(self.realm.all_mds) > 1:
            wait_until(self.realm.in_sync)

    def kill_mds(self):
        several = len(self.realm.all_mds) > 1
        (self.realm.primary(self.pick(self.volumes)) if several else self.realm.mds).kill()
        self.mend()

    def kill_server(self):
        """What is written meanwhile is narrow, and is widened later."""
        self.random.choice(self.realm.servers).kill()
        for _ in range(3):
            self.write()
        for mount in self.mounts.values():
            fsync_path(mount.path)
        self.check_one()
        self.mend()

    def check_snapshot(self, name):
        volume, _, short = name.partition("@")
        if volume in self.volumes and self.random.randrange(3):
            assert_holds(self.root(volume) / ".snapshots" / short, self.snapshots[name])
        else:
            mount = self.realm.mount(volume=name)
            assert_holds(mount.path, self.snapshots[name])
            assert mount.unmount() == 0

    def check(self, name):
        if name in self.snapshots:
            self.check_snapshot(name)
        else:
            assert_holds(self.root(name), self.volumes[name])

    def check_one(self):
        self.check(self.pick({**self.volumes, **self.snapshots}))

    def check_all(self):
        for name in [*self.volumes, *self.snapshots]:
            self.check(name)

    def step(self):
        weights = {self.write: 32, self.copy: 12, self.shrink: 12, self.snapshot: 10, self.clone: 6,
                   self.roll_back: 4, self.delete_snapshot: 5, self.delete_volume: 3,
                   self.kill_mds: 2, self.kill_server: 2, self.thin_out: 5, self.check_one: 8}
        action, = self.random.choices(list(weights), weights.values())
        print(action.__name__)
        action()
        self.peak_bytes = max(self.peak_bytes, pack_bytes(self.realm))

    def delete_all(self):
        while self.volumes or self.snapshots:
            self.random.choice([self.delete_snapshot, lambda: self.delete_volume(spare=0)])()
            if self.volumes or self.snapshots:
                self.check_one()


@pytest.mark.parametrize("seed, mds, cipher", [
    pytest.param(FIRST_SEED, "1", "aes-256-gcm", marks=pytest.mark.soak),
    (FIRST_SEED + 1, "3", "aes-256-xts")])
def test_every_member_matches_the_model(make_realm, seed, mds, cipher):
    realm = make_realm(*SMALL, "--mds", mds,
                       mds={"lease_ms": 3000})  # compaction waits that long for a chunk to rest
    family = Family(realm, seed, cipher)
    for step in range(STEPS):
        family.step()
        if step % 100 == 50:
            family.await_compaction()
    family.check_all()
    checked = realm.run("fsck")
    assert checked.returncode == 0, checked.stdout
    family.delete_all()
    assert "demo/first" not in realm.cli("volume", "list", "--all")
    wait_until(lambda: pack_bytes(realm) <= family.peak_bytes / 100)
