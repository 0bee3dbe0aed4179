"""Real programs at work on a mount, with a cold client checking what they left."""

import sqlite3
import sys
from pathlib import Path

import pytest

from harness import Child, run, succeeded

SOURCES = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize("options", [
    "--rw=write --bs=1m --size=24m --numjobs=2",
    "--rw=randwrite --bsrange=512-64k --size=4m --ioengine=mmap",
    "--rw=randwrite --bs=4k --size=4m --ioengine=libaio --direct=1 --iodepth=16"])
def test_fio_verifies(realm, options):
    job = ["fio", "--name=job", f"--directory={realm.mnt}", "--verify=crc32c",
           "--verify_state_save=0", *options.split()]
    succeeded(run(*job))
    realm.remount()
    succeeded(run(*job, "--verify_only"))


def test_git_clones_and_the_clone_compiles(small_realm, workspace):
    realm = small_realm

    def git(*words, cwd):
        return succeeded(run("git", "-c", "user.name=test", "-c", "user.email=test@localhost",
                             *words, cwd=cwd))

    origin = workspace / "origin"
    origin.mkdir()
    succeeded(run("cp", "-r", SOURCES / "client", SOURCES / "common", origin))
    for words in (["init"], ["add", "."], ["commit", "-m", "sources"]):
        git(*words, cwd=origin)
    git("clone", "--no-local", origin, "clone", cwd=realm.mnt)
    clone = realm.mnt / "clone"
    git("gc", cwd=clone)
    realm.remount()
    git("fsck", "--full", "--strict", cwd=clone)
    assert git("status", "--porcelain", cwd=clone) == ""

    (clone / "main.c").write_text(
        '#include "client/core/acl.h"\n'
        'int main(void) { return bh_acl_to_mode("", 0, &(uint32_t){0}) < 0 ? 42 : 1; }\n')
    succeeded(run("cc", "-I.", "main.c", "client/core/acl.c", "-o", "program", cwd=clone))
    assert run(clone / "program").returncode == 42


WRITER = """
import sqlite3, sys
database = sqlite3.connect(sys.argv[1], timeout=60, isolation_level=None)
for _ in range(int(sys.argv[2])):
    database.execute("begin immediate")
    database.execute("insert into rows select count(*), randomblob(3000) from rows")
    database.execute("commit")
"""


@pytest.mark.parametrize("journal, hosts, rows", [
    ("wal", 1, 100), ("delete", 2, 25), pytest.param("delete", 2, 100, marks=pytest.mark.soak)])
def test_sqlite_with_several_writers(small_realm, workspace, journal, hosts, rows):
    realm = small_realm
    roots = [realm.mnt] + [realm.mount().path for _ in range(hosts - 1)]
    database = sqlite3.connect(realm.mnt / "db")
    assert database.execute(f"pragma journal_mode={journal}").fetchone() == (journal,)
    database.execute("create table rows (number integer primary key, filler blob)")
    database.close()

    writers = [Child(workspace / f"writer-{index}.log", sys.executable, "-c", WRITER,
                     roots[index % hosts] / "db", str(rows)) for index in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]

    realm.remount()
    database = sqlite3.connect(realm.mnt / "db")
    assert database.execute("pragma integrity_check").fetchone() == ("ok",)
    assert database.execute("select count(*), max(number) from rows").fetchone() == \
        (3 * rows, 3 * rows - 1)
    database.close()
