"""Runs a program as a container would, inside new namespaces for mounts and pids.

    csi_container.py SHARED-DIRECTORY COMMAND...

Only mounts under that directory propagate. Copies of other tests' mounts are dropped, since they
would keep those tests' clients from ending.
"""

import ctypes
import os
import sys
from pathlib import Path

import janitor

PRIVATE, DETACH = 1 << 18, 2

if __name__ == "__main__":
    libc = ctypes.CDLL(None)
    shared = Path(sys.argv[1])
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        place = line.split(b" ")[1]
        if not Path(os.fsdecode(place)).is_relative_to(shared):
            libc.mount(None, place, None, ctypes.c_ulong(PRIVATE), None)
    for path in janitor.mounts():
        if not path.is_relative_to(shared):
            libc.umount2(os.fsencode(path), DETACH)
    os.execv(sys.argv[2], sys.argv[2:])
