"""What one mount does, another sees as soon as the call has returned."""

import errno
import itertools
import mmap
import os
import random
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import syscalls
from harness import KIB, MIB, fsync_path, run, succeeded, wait_until
from syscalls import outcome

STEPS = int(os.environ.get("BULKHEAD_MODEL_STEPS", 700)) * 4
FIRST_SEED = int(os.environ.get("BULKHEAD_MODEL_SEED", 1))


@pytest.fixture
def realm(small_realm):
    return small_realm


@pytest.fixture
def hosts(realm):
    return [realm.mnt, realm.mount().path]


def in_parallel(function, arguments):
    arguments = list(arguments)
    with ThreadPoolExecutor(len(arguments)) as pool:
        return list(pool.map(function, arguments))


def look(path):
    status = os.lstat(path)
    return (status.st_mode, status.st_nlink, status.st_uid,
            None if stat.S_ISDIR(status.st_mode) else status.st_size)


def write_at(path, offset, data):
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | (os.O_APPEND if offset is None else 0), 0o644)
    try:
        return os.pwrite(fd, data, offset or 0)
    finally:
        os.close(fd)


def read_at(path, offset):
    with open(path, "rb", 0) as file:
        return os.pread(file.fileno(), 1, offset)[0]


def random_call(rng):
    """A function of a root directory. Paths come from a small set, so that calls collide."""
    def pick():
        return "/".join(rng.choices("abc", k=rng.choice([1, 1, 2, 2, 2, 3])))

    one, two, number = pick(), pick(), rng.randrange(20000)
    data, flags = rng.randbytes(rng.choice([10, 5000])), rng.choice([0, 0, 0, 1, 2])
    return rng.choice([
        lambda root: os.mkdir(root / one),
        lambda root: os.mkdir(root / one),
        lambda root: os.rmdir(root / one),
        lambda root: os.unlink(root / one),
        lambda root: os.link(root / one, root / two, follow_symlinks=False),
        lambda root: os.symlink("absent/target", root / one),
        lambda root: syscalls.rename(root / one, root / two, flags),
        lambda root: syscalls.rename(root / one, root / two, flags),
        lambda root: write_at(root / one, number, data),
        lambda root: write_at(root / one, None, data),
        lambda root: os.truncate(root / one, number),
        lambda root: os.chmod(root / one, number & 0o777),
        lambda root: os.lchown(root / one, number, -1),
        lambda root: os.setxattr(root / one, "user.x", data[:10]),
        lambda root: os.getxattr(root / one, "user.x"),
        lambda root: look(root / one),
        lambda root: look(root / one),
        lambda root: (root / one).read_bytes(),
        lambda root: sorted((entry.name, look(entry)) for entry in os.scandir(root / one)),
        lambda root: sorted(os.listdir(root)),
    ])


# In long turns the leases settle on one host, and in short ones directories become contended.
@pytest.mark.parametrize("seed, switch, steps", [
    (FIRST_SEED, 0.5, STEPS // 4), (FIRST_SEED + 1, 0.01, STEPS // 2),
    pytest.param(FIRST_SEED, 0.5, STEPS, marks=pytest.mark.soak),
    pytest.param(FIRST_SEED + 1, 0.01, STEPS, marks=pytest.mark.soak)])
def test_two_hosts_match_a_local_file_system(hosts, workspace, seed, switch, steps):
    rng = random.Random(seed)
    (workspace / "local").mkdir()
    for step in range(steps):
        if rng.random() < switch:
            hosts.reverse()
        call = random_call(rng)
        assert outcome(call, hosts[0]) == outcome(call, workspace / "local"), f"step {step}"


@pytest.mark.parametrize("kills", [5, pytest.param(STEPS // 200, marks=pytest.mark.soak)])
def test_calls_are_applied_once_while_the_mds_keeps_dying(realm, hosts, workspace, kills):
    def match(seed):
        rng, local = random.Random(seed), workspace / f"local-{seed}"
        local.mkdir()
        (hosts[0] / str(seed)).mkdir()
        for step in itertools.count():
            call = random_call(rng)
            assert outcome(call, rng.choice(hosts) / str(seed)) == outcome(call, local), step
            if finished.is_set():
                break

    finished = threading.Event()
    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(match, FIRST_SEED + index) for index in range(3)]
        try:
            for _ in range(kills):
                time.sleep(0.3)
                realm.mds.kill()
                realm.up()
        finally:
            finished.set()
    assert [one.result() for one in runs] == [None] * 3
    assert "evicted" not in realm.mds.log.read_text()


def test_cached_names_attributes_and_pages_give_way(hosts):
    """Each directory changes hands once, so the second host does cache what it looks at."""
    first, second = hosts
    for index in range(10):
        here, there = first / str(index), second / str(index)
        (here / "step.tmp").mkdir(parents=True)
        (here / "step.tmp/weights").write_bytes(b"1" * 9000)
        with open(there / "step.tmp/weights", "rb") as file, \
                mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping:
            assert not (there / "step").exists() and mapping[5000:5001] == b"1"
            write_at(here / "step.tmp/weights", 5000, b"2" * 5000)
            assert mapping[4999:5001] == b"12" and os.fstat(file.fileno()).st_size == 10000
        os.rename(here / "step.tmp", here / "step")
        assert not (there / "step.tmp").exists() and (there / "step/weights").exists()


def test_the_working_directory_survives_a_recall(hosts):
    (hosts[0] / "parent/work").mkdir(parents=True)
    script = 'cd "$1/parent/work" && touch "$2/parent/other" && /bin/pwd -P'
    assert succeeded(run("sh", "-c", script, "-", *hosts)) == f"{hosts[0]}/parent/work\n"


def test_a_busy_mapping_does_not_hold_up_a_writer(hosts):
    size = 16 * MIB
    write_at(hosts[0] / "file", 0, bytes(size))
    reader = """
import mmap, sys
with open(sys.argv[1], sys.argv[2]) as file:
    mapping = mmap.mmap(file.fileno(), 0, access=int(sys.argv[3]))
    while mapping[:][0] != 10:
        if sys.argv[2] == "r+b":
            mapping[-1] = 7
"""
    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(run, "/usr/bin/python3", "-c", reader, hosts[1] / "file", mode,
                               str(access)) for mode, access in [
            ("rb", mmap.ACCESS_READ), ("rb", mmap.ACCESS_COPY), ("r+b", mmap.ACCESS_WRITE)]]
        wait_until(lambda: read_at(hosts[0] / "file", size - 1) == 7)
        for value in range(1, 11):
            write_at(hosts[0] / "file", 0, bytes([value]))
            assert read_at(hosts[0] / "file", 0) == value
        for reader in readers:
            succeeded(reader.result())


def test_racing_creators_agree(realm, hosts):
    hosts = hosts + [realm.mount().path]

    def race(root):
        wins = 0
        for index in range(40):
            os.makedirs(root / f"run{index}/checkpoints/step", exist_ok=True)
            write_at(root / f"run{index}/log", None, b"x")
            wins += outcome(lambda: open(root / f"run{index}/leader", "x").close()) is None
        return wins

    assert sum(in_parallel(race, hosts)) == 40
    assert {(hosts[0] / f"run{index}/log").read_bytes() for index in range(40)} == {b"xxx"}


@pytest.mark.parametrize("same_name", [False, True])
def test_one_of_several_hosts_wins_a_rename(realm, hosts, same_name):
    hosts = hosts + [realm.mount().path]
    for index in range(80):
        (hosts[0] / f"{index}.todo").touch()

    def claim(root):
        mark = "taken" if same_name else hosts.index(root)
        names = [(f"{index}.todo", f"{index}.{mark}") for index in range(80)]
        return [new for old, new in names if outcome(os.rename, root / old, root / new) is None]

    won = [name for names in in_parallel(claim, hosts) for name in names]
    # A kernel that finds the file under both names reports success without asking.
    assert sorted(set(won) if same_name else won) == sorted(os.listdir(hosts[0]))
    assert sorted(int(name.split(".")[0]) for name in set(won)) == list(range(80))


@pytest.mark.parametrize("enough", [15, pytest.param(120, marks=pytest.mark.soak)])
def test_crossed_renames_and_moves_lose_nothing(realm, hosts, enough):
    for side in "lr":
        for index in range(4):
            (hosts[0] / side / f"dir-{side}{index}").mkdir(parents=True)
            (hosts[0] / side / f"file-{side}{index}").write_text(f"file-{side}{index}")
    names = sorted(path.name for path in hosts[0].rglob("*"))

    def shuffle(seed):
        rng, root, moved = random.Random(seed), hosts[seed % 2], 0
        for _ in range(120):
            walk = list(os.walk(root))
            sources = [(place, name) for place, dirs, files in walk[1:] for name in dirs + files]
            if sources:
                place, name = rng.choice(sources)
                result = outcome(os.rename, f"{place}/{name}", f"{rng.choice(walk[1:])[0]}/{name}")
                assert result in (None, *map(os.strerror, [errno.ENOENT, errno.EINVAL]))
                moved += result is None
            if moved == enough:
                break
        return moved

    assert min(in_parallel(shuffle, range(4))) > 10
    realm.remount()
    for root in hosts:
        found = list(root.rglob("*"))
        assert sorted(path.name for path in found) == names
        assert all(path.read_text() == path.name for path in found if path.is_file())


def test_ranks_write_one_file_at_unaligned_offsets(realm, hosts):
    hosts = hosts + [realm.mount().path for _ in range(2)]
    stride = 10007
    data = random.Random(1).randbytes(stride * 1200)
    descriptors = [os.open(root / "file", os.O_WRONLY | os.O_CREAT) for root in hosts]

    def write(rank):
        for offset in range(rank * stride, len(data), len(hosts) * stride):
            os.pwrite(descriptors[rank], data[offset:offset + stride], offset)

    in_parallel(write, range(len(hosts)))
    assert sum(client["recall_count"] for client in realm.json("client", "list")) < 100
    same = (realm.mount().path / "file").read_bytes() == data
    for fd in descriptors:
        os.close(fd)
    assert same


def test_appends_are_atomic_and_a_tail_sees_no_zeros(realm, hosts):
    def record(rank, index):
        return (b"%d %d " % (rank, index)).ljust(50 + index * 37 % 6000, b"x") + b"\n"

    def append(rank):
        with open(hosts[rank % 2] / "log", "ab", 0) as log:
            for index in range(200):
                log.write(record(rank, index))

    total = sum(len(record(rank, index)) for rank in range(4) for index in range(200))
    (hosts[0] / "log").touch()
    tailed = b""
    with ThreadPoolExecutor(4) as pool, open(realm.mount().path / "log", "rb", 0) as tail:
        writers = [pool.submit(append, rank) for rank in range(4)]
        while len(tailed) < total and not any(w.done() and w.exception() for w in writers):
            tailed += tail.read(64 * KIB)
            time.sleep(0.001)
    lines = tailed.splitlines(keepends=True)
    for rank in range(4):
        mine = [line for line in lines if line.startswith(b"%d " % rank)]
        assert mine == [record(rank, index) for index in range(200)]
    assert len(lines) == 800


def test_an_open_file_survives_removal_on_another_host(realm, hosts):
    def used_bytes():
        return realm.json("volume", "show", "demo/data")["used_bytes"]

    data = random.Random(2).randbytes(6 * MIB)
    (hosts[0] / "file").write_bytes(data)
    with open(hosts[1] / "file", "r+b", 0) as file:
        os.unlink(hosts[0] / "file")
        fsync_path(hosts[0])
        assert not (hosts[1] / "file").exists()
        realm.mds.kill()
        realm.up()
        os.pwrite(file.fileno(), b"more", len(data))
        os.fsync(file.fileno())
        assert os.pread(file.fileno(), 7 * MIB, 0) == data + b"more"
        assert os.fstat(file.fileno()).st_nlink == 0 and used_bytes() > len(data)
    wait_until(lambda: used_bytes() == 0)
