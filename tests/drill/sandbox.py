"""Network, mount and process namespaces of the drill's own.

However the drill ends, the kernel then ends every process inside, and the mounts and the network
go with them.
"""

import ctypes
import os
import re
import signal
import subprocess
import sys
import traceback
from pathlib import Path
from typing import Callable

CLONE_NEWNS = 0x00020000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000
PR_SET_PDEATHSIG = 1
MNT_DETACH = 2

libc = ctypes.CDLL(None, use_errno=True)


def unshare(flags: int) -> None:
    if libc.unshare(flags) < 0:
        raise OSError(ctypes.get_errno(), "cannot make namespaces: run the drill as root")


def detach(path: Path) -> None:
    """Never blocks, whatever the state of the mount's client."""
    libc.umount2(os.fsencode(path), MNT_DETACH)


def bulkhead_mounts() -> list[Path]:
    lines = [line.split(b" ") for line in Path("/proc/self/mountinfo").read_bytes().splitlines()]
    escaped = [fields[4] for fields in lines if fields[fields.index(b"-") + 1] == b"fuse.bulkhead"]
    return [Path(os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), path)))
            for path in escaped]


def fork(work: Callable[[], int]) -> int:
    """Runs `work` in a process that dies with the calling thread, and returns its pid."""
    sys.stdout.flush()
    if pid := os.fork():
        return pid
    status = 1
    try:
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        status = work()
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)


def wait(pid: int) -> int:
    return int(os.waitpid(pid, 0)[1] != 0)


def furnish() -> None:
    unshare(CLONE_NEWNS | CLONE_NEWNET)
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["mount", "-t", "proc", "proc", "/proc"], check=True)
    # These are copies, which would keep other realms' clients from seeing an unmount.
    for path in bulkhead_mounts():
        detach(path)
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)  # for `ip netns`
    os.environ.pop("BULKHEAD_RUN_DIRECTORY", None)


def run(work: Callable[[], int]) -> int:
    """The status of `work`, once all inside has ended. Call it once, and start nothing after."""
    def first_process() -> int:
        # It touches no mount, so nothing can keep it from dying.
        os.setsid()
        furnish()
        return wait(fork(work))

    unshare(CLONE_NEWPID)
    pid = fork(first_process)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: os.kill(pid, signal.SIGKILL))
    status = os.waitpid(pid, 0)[1]
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    if os.WIFSIGNALED(status):
        raise KeyboardInterrupt
    return os.WEXITSTATUS(status)
