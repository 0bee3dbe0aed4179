"""Removes whatever a test left in its workspace: FUSE connections, daemons and mounts.

It runs beside each test as a process of its own, since a test that hangs inside a mount cannot
handle pytest's timeout. It acts when its standard input closes, or after SECONDS.

    janitor.py WORKSPACE SECONDS
"""

import contextlib
import os
import re
import select
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

KERNEL_TYPE, FUSE_TYPE = "bulkhead", "fuse.bulkhead"


def mounts(types=(KERNEL_TYPE, FUSE_TYPE)):
    """Maps each Bulkhead mount point to its minor number, which names a FUSE mount's connection."""
    found = {}
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        fields = line.split(b" ")
        if os.fsdecode(fields[fields.index(b"-") + 1]) in types:
            path = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), fields[4])
            found[Path(os.fsdecode(path))] = fields[2].split(b":")[1].decode()
    return found


def daemons(directory, supervisors=False):
    """The pids of those, or else of the live daemons, that name a path inside `directory`."""
    prefix = os.fsencode(directory) + b"/"
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            name = (entry / "comm").read_bytes()
            if name.startswith((b"bulkhead-", b"etcd\n")) and \
                    supervisors == (name == b"bulkhead-super\n"):
                words = (entry / "cmdline").read_bytes().split(b"\0")
                if any(word.startswith(prefix) for word in words):
                    found.append(int(entry.name))
    return found


@contextlib.contextmanager
def fusectl():
    usual = Path("/sys/fs/fuse/connections")
    if os.path.ismount(usual) or os.geteuid() != 0:
        yield usual
        return
    with tempfile.TemporaryDirectory() as private:
        mounted = subprocess.run(["mount", "-t", "fusectl", "none", private]).returncode == 0
        try:
            yield Path(private)
        finally:
            if mounted:
                subprocess.run(["umount", private], check=True)


def mounts_in(workspace, kind):
    return {path: minor for path, minor in mounts([kind]).items() if path.is_relative_to(workspace)}


def sweep(workspace):
    own = mounts_in(workspace, FUSE_TYPE)
    if own:
        with fusectl() as connections:
            for number in own.values():
                with contextlib.suppress(OSError):
                    (connections / number / "abort").write_text("1")
    # Force aborts the FUSE connection underneath, which fusectl cannot name.
    for path in mounts_in(workspace, KERNEL_TYPE):
        subprocess.run(["umount", "--force", "--lazy", "--no-canonicalize", path])
    for pid in daemons(workspace, supervisors=True) + daemons(workspace):
        with contextlib.suppress(ProcessLookupError):
            handle = os.pidfd_open(pid)
            signal.pidfd_send_signal(handle, signal.SIGKILL)
            select.select([handle], [], [], 10)
            os.close(handle)
    for path in own:
        subprocess.run(["fusermount3", "-uzq", path])


if __name__ == "__main__":
    if not select.select([sys.stdin], [], [], float(sys.argv[2]))[0]:
        sweep(Path(sys.argv[1]))
        sys.stdin.read()
    sweep(Path(sys.argv[1]))
