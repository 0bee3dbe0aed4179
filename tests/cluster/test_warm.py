"""`bulkhead warm`: what a job costs the servers and the MDS afterwards, and what is reported."""

import json
import mmap
import os
import random
import shutil
import time

import pytest

from harness import BIN, KIB, MIB, SMALL, bulkhead, fsync_path, refused, run, succeeded, wait_until

NOBODY = 65534


def mapped(path):
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as pages:
        return pages[:]


def served(realm):
    """Bytes read from the servers, and requests to the MDS. Both lag by up to a second."""
    time.sleep(1.3)
    return (sum(server.metrics().sum("bulkhead_server_bytes_total", op="read")
                for server in realm.servers),
            realm.mds.metrics().sum("bulkhead_mds_request_duration_seconds_count"))


def warmed(*arguments, **options):
    return json.loads(succeeded(bulkhead("warm", "--json", *arguments, **options)))


def test_warm(small_realm, workspace):
    realm, rng = small_realm, random.Random(1)
    files = {f"set/{index % 3}/{index}": rng.randbytes(5 * KIB) for index in range(30)}
    files["blobs/weights"] = rng.randbytes(3 * MIB + 5)
    for name, data in {**files, "cold": files["blobs/weights"]}.items():
        (realm.mnt / name).parent.mkdir(parents=True, exist_ok=True)
        (realm.mnt / name).write_bytes(data)
    (realm.mnt / "set/model").symlink_to("../blobs/weights")
    (realm.mnt / "set/circle").symlink_to(".")
    with open(realm.mnt / "vast", "wb") as vast:
        vast.truncate(1 << 50)
    fsync_path(realm.mnt)
    top = realm.mount("--read-only").path

    size = sum(map(len, files.values()))
    report = warmed(top / "set")
    assert report["complete"] and report["cached_files"] == len(files)
    assert report["size_bytes"] == report["cached_bytes"] == size
    before = served(realm)
    assert before[0] >= size and before[1] > 0
    for read in (mapped, lambda path: path.read_bytes(), mapped):
        assert all(read(top / name) == data for name, data in files.items())
    assert sorted(os.listdir(top / "set")) == ["0", "1", "2", "circle", "model"]
    assert served(realm) == before
    assert (top / "cold").read_bytes() == files["blobs/weights"]
    wait_until(lambda: all(now > then for now, then in zip(served(realm), before)))

    # Another host's change reaches warm files, open or not.
    with open(top / "blobs/weights", "rb", buffering=0) as held:
        with open(realm.mnt / "blobs/weights", "r+b") as file:
            file.write(b"changed")
        assert held.read(7) == mapped(top / "blobs/weights")[:7] == b"changed"
    (realm.mnt / "set/0/0").write_bytes(b"short")
    assert (top / "set/0/0").read_bytes() == b"short"

    report = warmed("--files-from", "-", "--null", input="\ufeffvast\0cold\0cold\0", cwd=top)
    assert not report["complete"] and report["files"] == 2
    assert (report["unfit_bytes"], report["cached_bytes"]) == (1 << 50, 3 * MIB + 5)
    result = bulkhead("warm", "--files-from", "-", input=f"none\r\n{workspace}\ncold", cwd=top)
    assert result.returncode == 1 and "metadata of 1 of 1 files" in result.stdout
    assert "none: cannot read it" in result.stderr and "not on a Bulkhead mount" in result.stderr
    assert "--null" in refused(bulkhead("warm", "--files-from", "-", input="a\0b"))
    assert "name a path" in refused(bulkhead("warm"))


@pytest.mark.soak
def test_metadata_only_and_another_user(small_realm, workspace):
    realm = small_realm
    (realm.mnt / "set").mkdir()
    for index in range(20):
        (realm.mnt / f"set/{index}").write_bytes(bytes([index]) * 64 * KIB)
    realm.remount()
    assert warmed("--metadata-only", realm.mnt / "set")["cached_files"] == 20
    before = served(realm)
    assert all(len(path.read_bytes()) == 64 * KIB for path in (realm.mnt / "set").iterdir())
    after = served(realm)
    assert before[0] == 0 < after[0] and after[1] == before[1]

    program = shutil.copy(BIN / "bulkhead", workspace)
    report = json.loads(succeeded(run(program, "warm", "--json", realm.mnt / "set", user=NOBODY,
                                      group=NOBODY, extra_groups=[])))
    assert (report["cached_bytes"], report["unchecked_bytes"]) == (0, 20 * 64 * KIB)
    before = served(realm)
    assert all(len(path.read_bytes()) == 64 * KIB for path in (realm.mnt / "set").iterdir())
    assert served(realm) == before

    (realm.mnt / "closed").mkdir(0o700)
    (realm.mnt / "closed/blob").write_text("data")
    (realm.mnt / "set/link").symlink_to("../closed/blob")
    result = run(program, "warm", realm.mnt / "set", user=NOBODY, group=NOBODY, extra_groups=[])
    assert result.returncode == 1 and "set/link: cannot read it" in result.stderr


@pytest.mark.soak
@pytest.mark.timeout(600)
def test_more_metadata_than_fits(make_realm):
    realm = make_realm(*SMALL, client={"memory_limit": "128M"})
    for index in range(1500):
        path = realm.mnt / f"set/{index // 50}/{index}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"data")
        os.setxattr(path, "user.bulk", bytes(60 * KIB))
    realm.remount()
    report = warmed(realm.mnt / "set")
    assert not report["complete"] and not report["metadata_fits"]
    assert 0 < report["cached_files"] * 60 * KIB <= 32 * MIB
    assert report["cached_bytes"] <= 4 * report["cached_files"]
    assert "raise memory_limit" in succeeded(bulkhead("warm", realm.mnt / "set"))


@pytest.mark.soak
def test_warm_pages_stay_coherent_under_a_new_daemon(small_realm):
    realm = small_realm
    other = realm.mount().path
    (other / "file").write_bytes(bytes(MIB))
    for mark, replace in ((b"crash", realm.client.crash),
                          (b"newer", lambda: realm.cli("client", "upgrade", realm.mnt))):
        assert warmed(realm.mnt / "file")["cached_bytes"] == MIB
        with open(realm.mnt / "file", "rb", buffering=0) as held:
            replace()
            with open(other / "file", "r+b") as file:
                file.write(mark)
            assert held.read(5) == (realm.mnt / "file").read_bytes()[:5] == mark
