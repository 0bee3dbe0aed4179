"""Work on many files must not cost the MDS a request for each. These count; they do not time."""

import os
import random
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import pytest

from harness import MIB, SMALL, fsync_path, run, succeeded


def total(realm, counter):
    return sum(client[counter] for client in realm.json("client", "list"))


def requests_for(realm, *command):
    """From a cold client."""
    realm.remount()
    succeeded(run(*command, cwd=realm.mnt, timeout=140))
    fsync_path(realm.mnt)
    return total(realm, "request_count")


def make_archive(path, count, per_directory):
    rng = random.Random(1)
    with tarfile.open(path, "w") as archive:
        for index in range(count):
            member = tarfile.TarInfo(f"set/class{index // per_directory}/sample{index}")
            member.size = rng.randrange(3000)
            archive.addfile(member, BytesIO(rng.randbytes(member.size)))


def test_ten_thousand_small_files(realm, workspace):
    make_archive(workspace / "set.tar", 10000, 200)
    assert requests_for(realm, "tar", "xf", workspace / "set.tar") < 500
    stored_bytes = sum(sum(server.packs().values()) for server in realm.servers)
    assert 0 < stored_bytes < 10000 * 4096 * 1.5 + 12 * MIB

    assert requests_for(realm, "tar", "df", workspace / "set.tar") < 500
    assert requests_for(realm, "chmod", "-R", "g+w", "set") < 500
    assert requests_for(realm, "rm", "-r", "set") < 500
    assert os.listdir(realm.mnt) == []


def test_copies_git_and_imports(small_realm, workspace):
    realm = small_realm
    make_archive(workspace / "set.tar", 2000, 100)
    succeeded(run("tar", "xf", workspace / "set.tar", cwd=realm.mnt))
    assert requests_for(realm, "cp", "-a", "set", "copy") < 200

    git = ["git", "--git-dir", workspace / "git", "--work-tree", "copy"]
    for words in (["init"], ["add", "."]):
        succeeded(run(*git, *words, cwd=realm.mnt))
    assert requests_for(realm, *git, "status") < 200

    (realm.mnt / "modules").mkdir()
    for index in range(300):
        (realm.mnt / f"modules/module{index}.py").write_text("")
    script = "import sys; sys.path[:0] = ['set/class0', 'modules']\n" \
             "for index in range(300): __import__(f'module{index}')"
    assert requests_for(realm, "/usr/bin/python3", "-c", script) < 50

    realm.remount()
    assert not any((realm.mnt / f"set/class1/absent{index}").exists() for index in range(1000))
    assert total(realm, "request_count") < 20


@pytest.mark.parametrize("count", [10, pytest.param(32, marks=pytest.mark.soak)])
def test_many_mounts_create_in_one_directory_without_bouncing(small_realm, count):
    realm = small_realm
    (realm.mnt / "ranks").mkdir()
    mounts = [realm.mount() for _ in range(count)]

    def create(rank):
        for index in range(30):
            (mounts[rank].path / f"ranks/{rank}-{index}").write_text(str(rank))

    with ThreadPoolExecutor(len(mounts)) as pool:
        list(pool.map(create, range(len(mounts))))
    # Each mount may lose the lease that it had before the MDS saw the contention.
    assert total(realm, "recall_count") <= 3 * len(mounts)
    assert {path.name: path.read_text() for path in (realm.mnt / "ranks").iterdir()} == \
        {f"{rank}-{index}": str(rank) for rank in range(count) for index in range(30)}


@pytest.mark.soak
def test_a_directory_larger_than_the_cache(make_realm):
    realm = make_realm(*SMALL, client={"memory_limit": "128M"})
    count, big = 9000, realm.mnt / "big"  # 36 MB of targets, and the cache gets 32 MiB
    big.mkdir()
    for index in range(count):
        os.symlink("t/" * 2000 + str(index), big / str(index))
    assert total(realm, "request_count") < count / 12
    for _ in ("as written", "cold"):
        assert [(entry.name, entry.stat(follow_symlinks=False).st_size) for entry in
                os.scandir(big)] == [(str(i), 4000 + len(str(i))) for i in range(count)]
        assert realm.json("client", "list")[0]["lease_count"] < count
        realm.remount()
    shutil.rmtree(big)
    assert os.listdir(realm.mnt) == []
