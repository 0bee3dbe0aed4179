"""A short drill, and proof that its workload notices each kind of broken promise."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest

import janitor
from harness import BIN, refused, run, wait_until

DRILL = Path(__file__).parents[1] / "drill/drill"
sys.path.append(str(DRILL.parent))

import workload  # noqa: E402
from appends import RECORD_BYTES  # noqa: E402
from basics import Failure, Journal  # noqa: E402
from history import find_fault  # noqa: E402
from hosts import WORK, Host  # noqa: E402


@pytest.mark.timeout(600)
@pytest.mark.parametrize("faults, options", [
    (12, ("--servers", "7", "--mounts", "2", "--pause-ms", "50")),
    pytest.param(20, (), marks=pytest.mark.soak)], ids=["light", "full"])
def test_a_short_drill(workspace, faults, options):
    result = run(DRILL, workspace, "--programs", BIN, "--faults", str(faults), "--seed", "1",
                 "--lease-ms", "8000", *options, timeout=580)
    if result.returncode:
        print(run("sh", "-c", "sort -s -k1,1 */faults.log */*/log | tail -n 300",
                  cwd=workspace).stdout)
    print(result.stdout)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(rf"^{faults} faults; [1-9]\d* began during another", result.stdout, re.M)
    for role in ("server", "mds", "client"):
        assert re.search(rf"^ +\d+ {role}-", result.stdout, re.M)
    assert not list(workspace.iterdir())


@pytest.mark.parametrize("number", [pytest.param(signal.SIGINT, marks=pytest.mark.soak),
                                    signal.SIGKILL])
def test_an_interrupted_drill_leaves_nothing_running(workspace, number):
    command = [DRILL, workspace, "--programs", BIN, "--servers", "6", "--mounts", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as drill:
        try:
            wait_until(lambda: any("FAULT" in log.read_text()
                                   for log in workspace.glob("*/faults.log")))
            assert janitor.daemons(workspace)
        finally:
            drill.send_signal(number)
    assert drill.returncode != 0
    wait_until(lambda: not janitor.daemons(workspace))
    assert number == signal.SIGKILL or not list(workspace.iterdir())


def test_a_missing_scratch_directory_is_refused(workspace):
    assert "make it first" in refused(run(DRILL, workspace / "absent", "--programs", BIN))


@pytest.fixture
def plain(tmp_path):
    """The workload, some way into a run on two hosts that share a plain directory."""
    hosts = [Host(name, tmp_path) for name in "ab"]
    load = workload.Workload(hosts, 1, Journal(tmp_path / "journal"), 0)
    load.create()
    random = Random(1)
    for _ in range(150):
        load.write_once(random.choice(hosts), random)
    load.check_all(hosts[0])
    return load


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def rewrite(path, change):
    path.write_bytes(change(path.read_bytes()))


def undo_a_rename(work):
    token = next(work.glob("*/token-0.*"))
    token.rename(token.with_suffix(f".{int(token.suffix[1:]) - 1}"))


@pytest.mark.parametrize("harm, complaint", [
    (lambda work: flip(work / "files/100"), "unlike all"),
    (lambda work: (work / "files/101").unlink(), "missing"),
    (lambda work: os.truncate(work / "files/102", 5), "has 5 bytes"),
    (lambda work: rewrite(work / "logs/0", lambda data: data[RECORD_BYTES:]), "missing"),
    (lambda work: rewrite(work / "logs/0", lambda data: data + data[-RECORD_BYTES:]), "twice"),
    (lambda work: flip(work / "logs/0"), "no whole record"),
    (lambda work: (work / "counter-0").write_bytes(bytes(8)), "not a number from"),
    (lambda work: (work / "counter-1").unlink(), "no excuse"),
    (undo_a_rename, "should be at"),
])
def test_the_workload_notices(plain, harm, complaint):
    harm(plain.hosts[0].mount / WORK)
    with pytest.raises(Failure, match=complaint):
        plain.check_all(plain.hosts[1])


@pytest.mark.parametrize("synced, troubled, may_vanish",
                         [(False, True, True), (False, False, False), (True, True, False)])
def test_only_unsynced_changes_of_a_troubled_host_may_vanish(plain, synced, troubled, may_vanish):
    writer, reader = plain.hosts
    file = next(subject for subject in plain.weights if subject.name == "files/103")
    with workload.visiting(writer, writer.mark()) as visit:
        file.history.begin(visit, b"never written")
        file.history.returned()
        if synced:
            file.history.synced(visit)
    if troubled:
        with writer.trouble():
            pass
    if may_vanish:
        plain.check_all(reader)
    else:
        with pytest.raises(Failure, match="files/103"):
            plain.check_all(reader)


def test_a_read_beside_a_write_may_mix_them_and_no_more():
    assert find_fault(b"aabb", [b"aaaa", b"bbbb"]) is None
    assert find_fault(b"aa\0b", [b"aa", b"aabb"]) is None
    assert find_fault(b"a\0bb", [b"aa", b"aabb"])
    assert find_fault(b"aacb", [b"aaaa", b"bbbb"])
    assert find_fault(b"aa", [b"aaaa", b"bbbb"])
    assert find_fault(b"", [None])
