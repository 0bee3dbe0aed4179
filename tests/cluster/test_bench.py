"""`bulkhead bench` on plain directories, on a mount and through the library. No speed is judged."""

import contextlib
import json
import os
import pty
import resource
import signal
import subprocess
import zlib

import pytest

from harness import (BIN, KIB, MIB, PATIENCE_SEC, SMALL, bulkhead, refused, run, succeeded,
                     wait_until)

WORKLOADS = ["checkpoint", "weight-load", "weight-map", "kv-cache", "data-loader"]


@pytest.fixture
def place(workspace):
    """A directory with a file of the user's, which must be all that it holds afterwards."""
    directory = workspace / "naïve place"
    directory.mkdir()
    (directory / "rank-0").write_text("mine")
    yield directory
    assert {path.name: path.read_text() for path in directory.iterdir()} == {"rank-0": "mine"}


@contextlib.contextmanager
def tmpfs(directory, options):
    succeeded(run("mount", "-t", "tmpfs", "-o", options, "tmpfs", directory))
    try:
        yield
        assert not list(directory.iterdir())
    finally:
        succeeded(run("umount", directory))


@contextlib.contextmanager
def reading_for_long(directory, workload, *arguments):
    """Yields the process, and its one file once that is whole."""
    command = [BIN / "bulkhead", "bench", *arguments, "--workloads", workload, "--size", "1M",
               "--threads", "1", "--duration", "600"]
    # A shell has its background jobs ignore SIGINT, and nohup SIGHUP.
    with subprocess.Popen(["env", "--default-signal=INT,HUP", *command], text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            yield process, wait_until(lambda: [
                path for path in directory.glob("bulkhead-bench-*/rank-0")
                if path.stat().st_size == MIB])[0]
        finally:
            process.kill()


def ended(process):
    output, errors = process.communicate(timeout=PATIENCE_SEC)
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def check_figures(report, names, size_bytes):
    assert [row["name"] for row in report["workloads"]] == names
    for row in report["workloads"]:
        assert row["passes"] == 1
        assert 0 < row["moved_bytes"] <= row["files"] * row["file_bytes"] == size_bytes
        assert row["moved_bytes"] == size_bytes or row["elapsed_sec"] > 9, "cut off too soon"
        assert row["moved_bytes"] == row["operations"] * row["block_bytes"]
        assert row["bytes_per_sec"] == pytest.approx(row["moved_bytes"] / row["elapsed_sec"])
        assert row["operations_per_sec"] == pytest.approx(row["operations"] / row["elapsed_sec"])
        assert 0 < row["p50_us"] <= row["p95_us"] <= row["p99_us"] <= row["max_us"]
        assert row["max_us"] <= row["elapsed_sec"] * 1e6
        assert (row["sync_sec"] > 0) == (row["cache"] is None) == (row["name"] == "checkpoint")


def caches(report):
    return {row["cache"] for row in report["workloads"]} - {None}


@pytest.mark.parametrize("depth", [1, 8])
def test_every_workload_runs_on_a_directory_without_a_config(place, depth):
    result = bulkhead("bench", place, "--size", "3M", "--threads", "3", "--block-size", "64K",
                      "--depth", str(depth), "--seed", "7", "--json",
                      env={**os.environ, "BULKHEAD_CONFIG": str(place / "missing")})
    report = json.loads(succeeded(result))
    assert result.stderr == ""
    assert (report["path"], report["library"], report["seed"]) == (str(place), None, 7)
    check_figures(report, WORKLOADS, 3 * MIB)
    for row in report["workloads"]:
        assert (row["threads"], row["block_bytes"]) == (3, 64 * KIB)
        assert row["depth"] == (1 if row["name"] == "weight-map" else depth)


def test_a_mixed_run_has_each_tenant_alone_and_then_together(place):
    mixed = "bench", place, "--writer", place, "--storm", place, "--size", "2M", "--duration", "1"
    rows = json.loads(succeeded(bulkhead(*mixed, "--rate", "50", "--json")))["workloads"]
    assert [(row["name"], row["company"]) for row in rows] == [
        (name, company) for company in ("alone", "mixed")
        for name in ("inference", "checkpoint", "metadata-storm")]
    assert all(row["operations"] > 0 for row in rows)
    assert rows[0]["operations"] <= 50 * rows[0]["elapsed_sec"] + 16 * rows[0]["passes"]
    assert "leave out --workloads" in refused(bulkhead(*mixed, "--workloads", "kv-cache"))
    assert "mixed run" in refused(bulkhead("bench", place, "--rate", "5"))
    assert "cannot make a directory" in refused(bulkhead("bench", place, "--storm", place / "no"))


def test_reads_that_it_calls_cold_come_from_the_drive(place):
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock
    rows = json.loads(succeeded(bulkhead("bench", place, "--size", "4M", "--json")))["workloads"]
    fetched_bytes = (resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock - before) * 512
    assert fetched_bytes >= sum(row["moved_bytes"] for row in rows if row["cache"] == "cold")


def test_the_table_admits_that_reads_from_memory_are_warm(place):
    with tmpfs(place, "size=8m"):
        lines = succeeded(bulkhead("bench", place, "--size", "1M")).splitlines()
    assert all(heading in lines[0] for heading in ("MB/S", "OPS/S", "P50", "P95", "P99"))
    assert [line.split()[0] for line in lines[1:6]] == WORKLOADS
    assert [line.split()[-1] for line in lines[2:6]] == ["warm"] * 4
    assert "fsync" in lines[6] and "not cold" in lines[7]


def test_a_terminal_shows_progress_and_json_stays_clean(place):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal, open(theirs, "wb") as other_end:
        result = subprocess.run(
            [BIN / "bulkhead", "bench", place, "--size", "1M", "--workloads", "kv-cache",
             "--duration", "1", "--json"], stdout=subprocess.PIPE, stderr=other_end, check=True,
            env={**os.environ, "TERM": "xterm"}, timeout=PATIENCE_SEC)
        shown = b""
        while b"\r1/1 kv-cache [" not in shown:
            shown += terminal.read(4096)
    assert b"\n" not in shown
    assert json.loads(result.stdout)["workloads"][0]["operations"] > 0


@pytest.mark.parametrize("options, cause", [
    ("size=1m", "has 1.0 MiB free: make room"),
    ("size=8m,nr_inodes=8", "No space left on device; make room"),
    ("ro", "you can write to"),
])
def test_a_file_system_without_room_is_left_empty(place, options, cause):
    with tmpfs(place, options):
        line = refused(bulkhead("bench", place, "--size", "2M"))
    assert cause in line.replace("\N{NO-BREAK SPACE}", " ")


def test_a_limit_on_file_size_is_one_line(place):
    assert "lower --size" in refused(bulkhead(
        "bench", place, "--size", "4M",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB))))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_it_after_cleaning_up(place, number):
    with reading_for_long(place, "kv-cache", place, "--depth", "4") as (process, _):
        process.send_signal(number)
        result = ended(process)
    assert (result.returncode, result.stderr) == (-number, "")


def test_data_is_incompressible_and_a_changed_byte_is_found(place):
    with reading_for_long(place, "weight-load", place) as (process, path):
        data = path.read_bytes()
        assert len(zlib.compress(data, 9)) >= len(data)
        with open(path, "r+b") as file:
            file.seek(9000)
            file.write(bytes([data[9000] ^ 1]))
        assert "wrong data in the 4K at offset 8192" in refused(ended(process))


@pytest.mark.parametrize("workload", ["weight-load", "weight-map"])
def test_a_file_that_shrinks_is_one_line(place, workload):
    with reading_for_long(place, workload, place) as (process, path):
        os.truncate(path, 0)
        assert path.name in refused(ended(process))


def test_a_file_put_in_its_directory_is_kept(workspace):
    with reading_for_long(workspace, "kv-cache", workspace) as (process, path):
        path.with_name("notes").write_text("mine")
        process.terminate()
        assert f"cannot remove {path.parent}" in ended(process).stderr
    assert os.listdir(path.parent) == ["notes"]


def test_a_mount_and_the_library(make_realm):
    realm = make_realm(*SMALL)
    library = ("--library", "demo/data")
    report = realm.json("bench", realm.mnt, "--size", "4M")
    check_figures(report, WORKLOADS, 4 * MIB)
    assert caches(report) == {"unknown"} and report["workloads"][3]["direct"]

    for options in ((), ("--depth", "32", "--block-size", "16K", "--threads", "1")):
        report = realm.json("bench", "/", *library, "--size", "2M", *options)
        check_figures(report, [name for name in WORKLOADS if name != "weight-map"], 2 * MIB)
        assert caches(report) == {"cold"} and report["library"] == "demo/data"

    with reading_for_long(realm.mnt, "kv-cache", "/", *library, "--config", realm.config,
                          "--depth", "4") as (process, _):
        process.send_signal(signal.SIGINT)
        result = ended(process)
    assert (result.returncode, result.stderr) == (-signal.SIGINT, "")

    assert "directory that exists" in realm.refuses("bench", "/missing", *library)
    assert "nothing" in realm.refuses("bench", "/", "--library", "demo/nothing")
    realm.cli("volume", "set", "demo/data", "--quota", "16M")
    assert "make room" in realm.refuses("bench", "/", *library, "--size", "256M")
    assert not os.listdir(realm.mnt)
