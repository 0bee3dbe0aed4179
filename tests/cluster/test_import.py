"""`bulkhead import`, against a model: a copy is whole or absent, and in the end the trees match."""

import contextlib
import fcntl
import hashlib
import json
import os
import pty
import random
import re
import shutil
import signal
import stat
import struct
import subprocess
import time

import pytest

from harness import (BIN, BUG_REPORT, KIB, MIB, PATIENCE_SEC, bulkhead, refused, run, succeeded,
                     wait_until)

OWN = b".bulkhead-import-1-"
LARGE = 16 * MIB
NOBODY = 65534
ODD_NAMES = [b"-rf", b"a b", b"new\nline", b"\x1b[31m", b"\xff\xfe", b"back\\slash", b"%s%n",
             "caf\u00e9".encode(), b"x" * 255, OWN + b"tnot-ours", b"..."]


def acl(user):
    entries = [(1, 7, -1), (2, 5, user), (4, 5, -1), (16, 5, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def write_file(rng, path, size):
    with open(path, "wb") as file:
        if rng.random() < 0.2:
            file.truncate(size + 8 * MIB)
            file.seek(rng.choice([0, 3 * MIB]))
        file.write(rng.randbytes(size))


def decorate(rng, path):
    link = os.path.islink(path)
    if os.geteuid() == 0 and rng.random() < 0.3:
        os.lchown(path, rng.randrange(3), rng.randrange(3))
    if not link and (os.path.isfile(path) or os.path.isdir(path)):
        if rng.random() < 0.2:
            os.setxattr(path, "user.label", rng.randbytes(rng.choice([0, 300])))
        if rng.random() < 0.1:
            kind = "default" if os.path.isdir(path) else "access"
            os.setxattr(path, f"system.posix_acl_{kind}", acl(rng.randrange(100)))
    if not link:
        os.chmod(path, rng.choice([0o755, 0o2750, 0o555] if os.path.isdir(path)
                                  else [0o644, 0o644, 0o600, 0o444, 0o4755]))
    os.utime(path, ns=(0, rng.randrange(1 << 60)), follow_symlinks=False)


def make_tree(rng, top, count, large=0):
    top.mkdir()
    directories, files, others = [bytes(top)], [], []
    for index in range(count):
        path = os.path.join(rng.choice(directories),
                            rng.choice(ODD_NAMES) if rng.random() < 0.2 else b"%d" % index)
        dice = rng.random()
        if os.path.lexists(path):
            continue
        if dice < 0.15:
            os.mkdir(path)
            directories.append(path)
        elif dice < 0.25:
            os.symlink(rng.choice([b"..", b"nowhere", bytes(top.parent), *files[:1]]), path)
            others.append(path)
        elif dice < 0.28:
            os.mkfifo(path)
            others.append(path)
        elif dice < 0.45 and files:
            os.link(rng.choice(files[:8] + others[:1]), path, follow_symlinks=False)
        else:
            size = LARGE + rng.randrange(LARGE // 2) if len(files) < large else rng.choice(
                [0, 1, 4 * KIB, rng.randrange(20 * KIB), rng.randrange(100 * KIB)])
            write_file(rng, path, size)
            files.append(path)
    for path in files + others + directories:
        decorate(rng, path)
    return files


def digest(path):
    """Of the blocks that are not zeros, so that holes cost nothing."""
    summary = hashlib.sha1()
    with open(path, "rb", buffering=0) as file, contextlib.suppress(OSError):
        while True:
            offset = file.seek(file.seek(file.tell(), os.SEEK_DATA) // MIB * MIB)
            if (block := file.read(MIB)) != bytes(len(block)):
                summary.update(b"%d" % offset + block)
    return summary.hexdigest()


def survey(top):
    """What each name holds, and the sets of names that are one file."""
    found, inodes = {}, {}
    paths = [bytes(top)]
    while paths:
        path = paths.pop()
        status = os.lstat(path)
        name = os.path.relpath(path, bytes(top))
        if stat.S_ISDIR(status.st_mode):
            content = None
            paths += [os.path.join(path, child) for child in os.listdir(path)
                      if not re.fullmatch(OWN + rb"(lock|parts|[tp][0-9a-f]{32})", child)]
        else:
            content = (status.st_size, digest(path) if stat.S_ISREG(status.st_mode) else
                       stat.S_ISLNK(status.st_mode) and os.readlink(path))
            inodes.setdefault(status.st_ino, set()).add(name)
        xattrs = {key: os.getxattr(path, key, follow_symlinks=False)
                  for key in os.listxattr(path, follow_symlinks=False)}
        found[name] = (content, status.st_mode, status.st_uid, status.st_gid, status.st_mtime_ns,
                       xattrs)
    return found, {frozenset(names) for names in inodes.values()}


def leftovers(top):
    return [os.path.join(directory, name) for directory, below, files in os.walk(bytes(top))
            for name in below + files if name.startswith(OWN) and name not in ODD_NAMES]


def part_bytes(directory):
    with contextlib.suppress(FileNotFoundError):
        return sum(path.stat().st_size for path in directory.glob(OWN.decode() + "p*")
                   if path.is_file())
    return 0


def start(*arguments):
    return subprocess.Popen([BIN / "bulkhead", "import", "--json", *arguments],
                            stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process):
    output, errors = process.communicate(timeout=PATIENCE_SEC)
    assert not BUG_REPORT.search(errors), errors
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def imported(*arguments):
    return json.loads(succeeded(finish(start(*arguments))))


def written_bytes(process):
    with open(f"/proc/{process.pid}/io") as counters:
        return int(re.search(r"wchar: (\d+)", counters.read())[1])


def run_for(process, size):
    """Until it has written that much, or has ended."""
    while process.poll() is None and written_bytes(process) < size:
        time.sleep(0.002)


def check_model(realm, workspace, seed, count, large, faults):
    """An import outlives the faults "client" and "upgrade"."""
    rng = random.Random(seed)
    source, copy = workspace / f"source-{seed}", realm.mnt / f"copy-{seed}"
    files = make_tree(rng, source, count, large)
    model = survey(source)
    data_bytes = sum(os.stat(path).st_blocks * 512 for path in files)
    for fault in faults:
        process = start(source, copy, "--threads", str(rng.choice([1, 3, 8])))
        run_for(process, 1 + rng.randrange(data_bytes // 2))
        time.sleep(rng.choice([0, 0, rng.random() / 10]))
        if fault == "client":
            realm.client.crash()
            succeeded(finish(process))
            assert survey(copy) == model, seed
        elif fault == "upgrade":
            realm.cli("client", "upgrade", realm.mnt)
            succeeded(finish(process))
        elif fault == "mount":
            realm.client.kill()
            finish(process)
            realm.up()
        elif fault == "power":
            process.kill()
            cut_power(realm)
        else:
            process.send_signal(fault)
        finish(process)
        found = survey(copy)[0] if copy.exists() else {}
        for name, facts in found.items():
            assert facts[0] is None or facts == model[0][name], (seed, fault, name)
    report = imported(source, copy, *rng.choice([[], ["--verify"]]))
    assert report["complete"] and not report["failures"]
    assert survey(copy) == model, seed
    assert not leftovers(copy)
    for path in files:
        copied = os.path.join(bytes(copy), os.path.relpath(path, bytes(source)))
        assert os.stat(copied).st_blocks <= os.stat(path).st_blocks + 64, "a hole was filled"
    again = imported(source, copy)
    assert again["copied_files"] == again["linked_files"] == again["written_bytes"] == 0
    assert again["unchanged_files"] == sum(map(len, model[1]))
    return copy, model


def cut_power(realm):
    """As far as processes can show it: none gets to save anything."""
    for daemon in reversed(realm.daemons):
        daemon.kill()
    realm.up()


def check_refusals(realm, source):
    assert "not on a Bulkhead mount" in refused(bulkhead("import", source, source.parent / "x/y"))
    assert not (source.parent / "x").exists()
    assert "cannot find" in refused(bulkhead("import", source / "none", realm.mnt / "x"))
    (realm.mnt / "outer/inner").mkdir(parents=True)
    (realm.mnt / "alias").symlink_to("outer/inner")
    for inside in ("outer", "outer/inner/new/deeper", "alias/new"):
        assert "inside the source" in refused(bulkhead("import", realm.mnt / "outer",
                                                       realm.mnt / inside))
    assert os.listdir(realm.mnt / "outer/inner") == []

    (reserved := source.parent / "reserved/.snapshots/monday").mkdir(parents=True)
    (reserved.parents[1] / "beside").write_text("data")
    mode = realm.mnt.stat().st_mode
    reserved.parents[1].chmod(0o700)
    result = bulkhead("import", reserved.parents[1], realm.mnt)
    assert result.returncode == 1 and ".snapshots/monday: cannot create" in result.stderr
    assert (realm.mnt / "beside").read_text() == "data" and realm.mnt.stat().st_mode == mode


def check_users_files(realm, source):
    copy, outside = realm.mnt / "merged", source.parent / "outside"
    for directory in (source / "via", copy / "tree", outside):
        directory.mkdir(parents=True)
    for name in ("via/file", "tree", "link", "edited", "bad\x1b\udcff\n"):
        (source / name).write_text("new")
    (outside / "target").write_text("mine")
    (copy / "via").symlink_to(outside)
    (copy / "link").symlink_to(outside / "target")
    for name in ("tree/kept", "extra", "bad\x1b\udcff\n"):
        (copy / name).write_text("mine")

    def failures(*options):
        result = finish(start(source, copy, *options))
        assert result.returncode == 1 and "\x1b" not in result.stderr
        paths = {failure["path"] for failure in json.loads(result.stdout)["failures"]}
        assert all(path in result.stderr for path in paths)
        return {os.path.basename(path) for path in paths}

    taken = {"via", "tree", "link", r"bad\x1b\xff\x0a"}
    assert failures() == taken
    before = (source / "edited").stat()
    (source / "edited").write_text("NEW")
    os.utime(source / "edited", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert failures() == taken | {"edited"}
    assert failures("--replace") == {"via", "tree"}
    assert [(copy / name).read_text() for name in ("edited", "link", "tree/kept", "extra")] == [
        "NEW", "new", "mine", "mine"]
    assert os.listdir(outside) == ["target"] and (outside / "target").read_text() == "mine"

    (copy / "edited").write_text("rot")
    os.utime(copy / "edited", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert failures("--verify") == {"via", "tree", "edited"}


def check_newer_versions(realm, workspace):
    old, new, copy = workspace / "old", workspace / "new", realm.mnt / "versions"
    for source in (old, new):
        (source / "shared").mkdir(parents=True)
        (source / "weights").write_text(source.name)
        os.utime(source / "weights", (0, 0))
        (source / "shared/file").write_text("same")
    for name in ("shared", "shared/file"):
        os.setxattr(old / name, "system.posix_acl_access", acl(7))
    imported(old, copy)
    os.utime(new / "shared/file")
    imported(new, copy, "--replace")
    assert survey(copy) == survey(new)


def check_full_quota(realm, workspace):
    source, copy = workspace / "weights", realm.mnt / "models/weights"
    data = random.Random(0).randbytes(LARGE + 12345)
    source.write_bytes(data)
    realm.cli("volume", "set", "demo/data", "--quota", "10M")
    result = bulkhead("import", source, copy)
    assert result.returncode == 1 and "quota is full" in result.stderr
    assert not copy.exists() and (held := part_bytes(copy.parent))
    realm.cli("volume", "set", "demo/data", "--quota", "none")
    report = imported(source, copy)
    assert (report["resumed_bytes"], report["written_bytes"]) == (held, len(data) - held)
    assert copy.read_bytes() == data and os.listdir(copy.parent) == ["weights"]


def check_terminal(realm, source):
    """It waits for another import's lock, and so is sure to draw."""
    (copy := realm.mnt / "shown").mkdir()
    ours, theirs = pty.openpty()
    with open(copy / (OWN.decode() + "lock"), "w") as lock, open(ours, "rb", 0) as screen:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = subprocess.Popen([BIN / "bulkhead", "import", source, copy], stderr=theirs,
                                   stdout=subprocess.PIPE, env={**os.environ, "TERM": "xterm"})
        os.close(theirs)
        shown = b""
        while not re.search(rb"\r 0% 0 B/\d+ B, 0/\d+ files, 0 B/s \[-+\]", shown):
            shown += screen.read(4096)
        assert b"waiting for another import" in shown
        lock.close()
        assert b" copied" in process.communicate(timeout=PATIENCE_SEC)[0]
    assert process.returncode == 0 and not leftovers(copy)


def test_import(small_realm, workspace):
    check_full_quota(small_realm, workspace)
    (source := workspace / "plain").mkdir()
    check_refusals(small_realm, source)
    check_users_files(small_realm, source)
    check_newer_versions(small_realm, workspace)
    check_terminal(small_realm, source)
    check_model(small_realm, workspace, 1, 80, 0, [signal.SIGKILL, signal.SIGINT])


@pytest.mark.soak
@pytest.mark.timeout(600)
@pytest.mark.parametrize("first_seed", [100, 200, 300])
def test_random_trees_and_faults(make_realm, workspace, first_seed):
    realm = make_realm("--servers", "3", "--ec", "2+1", mds={"lease_ms": 3000})
    for seed in range(first_seed, first_seed + 4):
        rng = random.Random(seed)
        faults = rng.choices([signal.SIGKILL, signal.SIGINT, "power", "mount"], k=2)
        faults.append("upgrade" if seed % 4 == 3 else "client")
        copy, model = check_model(realm, workspace, seed, 400, seed % 3, faults)
    imported(workspace / f"source-{seed}", realm.mnt / "last")
    cut_power(realm)
    assert survey(realm.mnt / "last") == survey(copy) == model


@pytest.mark.soak
@pytest.mark.parametrize("changes", [False, True])
def test_killed_in_a_large_file(small_realm, workspace, changes):
    source, copy = workspace / "source", small_realm.mnt / "copy"
    source.mkdir()
    (source / "large").write_bytes(random.Random(0).randbytes(4 * LARGE))
    process = start(source, copy)
    run_for(process, LARGE)
    process.kill()
    finish(process)
    assert 0 < (held := part_bytes(copy)) < 4 * LARGE and not (copy / "large").exists()
    if changes:
        with open(source / "large", "r+b") as file:
            file.write(b"changed")
    assert imported(source, copy, "--verify")["resumed_bytes"] == (0 if changes else held)
    assert survey(copy) == survey(source) and not leftovers(copy)


@pytest.mark.soak
def test_source_that_changes_meanwhile(small_realm, workspace):
    source, copy = workspace / "source", small_realm.mnt / "copy"
    source.mkdir()
    (source / "large").write_bytes(random.Random(0).randbytes(4 * LARGE))
    process = start(source, copy)
    run_for(process, MIB)
    with open(source / "large", "r+b") as file:
        file.write(b"changed")
    result = finish(process)
    assert result.returncode == 1 and "large: it changed while it was read" in result.stderr
    assert os.listdir(copy) == []


@pytest.mark.soak
def test_write_once_volume(small_realm, workspace):
    small_realm.cli("volume", "create", "demo/records", "--storageset", "default", "--write-once",
                    "--retention", "1d")
    small_realm.mnt = small_realm.mount(volume="demo/records").path
    rng = random.Random(7)
    source, copy = workspace / "source", small_realm.mnt / "copy"
    make_tree(rng, source, 150, large=2)
    for _ in range(3):
        process = start(source, copy)
        run_for(process, LARGE // 2)
        process.kill()
        finish(process)
    assert imported(source, copy, "--verify")["resumed_bytes"]
    assert survey(copy) == survey(source)
    assert imported(source, copy)["written_bytes"] == 0

    record = workspace / "record"
    record.write_text("first")
    imported(record, small_realm.mnt)
    record.write_text("second")
    assert "write-once" in bulkhead("import", "--replace", record, small_realm.mnt).stderr
    assert (small_realm.mnt / "record").read_text() == "first"


@pytest.mark.soak
def test_ordinary_user_and_few_descriptors(small_realm, workspace):
    source, copy = workspace / "source", small_realm.mnt / "home/copy"
    for index in range(300):
        (source / f"open/{index}").mkdir(parents=True)
        (source / f"open/{index}/file").write_text("data")
    (source / "closed").mkdir(0o700)
    for name, mode in (("secret", 0o600), ("program", 0o4755)):
        (source / name).write_text("data")
        (source / name).chmod(mode)
    for directory in (source / "open", source):
        directory.chmod(0o555)
    copy.parent.mkdir()
    os.chown(copy.parent, NOBODY, NOBODY)
    program = shutil.copy(BIN / "bulkhead", workspace)

    def as_user():
        result = run("prlimit", "--nofile=128", program, "import", "--json", source, copy,
                     user=NOBODY, group=NOBODY, extra_groups=[])
        return result.returncode, json.loads(result.stdout)

    status, report = as_user()
    assert status == 1 and report["copied_files"] == 301 and report["owners_not_kept"]
    assert {failure["path"] for failure in report["failures"]} == {
        str(source / "closed"), str(source / "secret")}
    assert stat.S_IMODE((copy / "program").stat().st_mode) == 0o755
    (source / "closed").chmod(0o755)
    (source / "secret").chmod(0o644)
    (source / "open/late").write_text("data")
    status, report = as_user()
    assert status == 0 and report["copied_files"] == 2
    assert {stat.S_IMODE(path.stat().st_mode) for path in (copy, copy / "open")} == {0o555}


@pytest.mark.soak
def test_second_mount_and_eviction(small_realm, workspace):
    other = small_realm.mount()
    (small_realm.mnt / "set/copy").mkdir(parents=True)
    result = bulkhead("import", other.path / "set", small_realm.mnt / "set/copy")
    assert result.returncode == 1 and "inside the source" in result.stderr
    other.unmount()

    source, copy = workspace / "source", small_realm.mnt / "copy"
    make_tree(random.Random(9), source, 300, large=2)
    client, = wait_until(lambda: len(found := small_realm.json("client", "list")) == 1 and found)
    process = start(source, copy)
    run_for(process, LARGE // 2)
    process.send_signal(signal.SIGSTOP)
    small_realm.cli("client", "evict", "demo/data", str(client["id"]))
    process.send_signal(signal.SIGCONT)
    result = finish(process)
    assert result.returncode == 0 and "going over the files again" in result.stderr
    small_realm.remount()
    assert survey(copy) == survey(source) and not leftovers(copy)
