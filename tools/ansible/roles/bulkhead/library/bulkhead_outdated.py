#!/usr/bin/python3
"""Reports a change if a daemon needs a restart, and changes nothing itself.

It does if its config is newer than its process, if a restart was cut short, or, with `programs`,
if its program has been replaced.
"""

import contextlib
import os
import time
from pathlib import Path

from ansible.module_utils.bulkhead import Json, Task

PROGRAMS = {"mds": "bulkhead-mds", "node": "bulkhead-server", "client": "bulkhead-client"}


def is_replaced(process: Path, program: str) -> bool:
    """dpkg may leave the old file another name. A --kernel mount cannot be handed over."""
    with contextlib.suppress(OSError):
        path = os.readlink(process / "exe")
        return ((process / "comm").read_text().strip() == program
                and b"--kernel" not in (process / "cmdline").read_bytes().split(b"\0")
                and path.startswith(f"/usr/bin/{program}") and path.endswith(" (deleted)"))
    return False


def work(task: Task) -> Json:
    daemon = task.params["daemon"]
    program = PROGRAMS[daemon]
    if daemon == "client":
        if any(is_replaced(process, program) for process in Path("/proc").glob("[0-9]*")):
            task.changes.append(f"{program} has been replaced")
        return {}
    config = Path("/etc/bulkhead", daemon, "config")
    mark = config.with_name("restarting")
    if not config.exists():
        return {}
    unit = dict(line.split("=") for line in task.run(
        "systemctl", "show", "--property=MainPID,ExecMainStartTimestampMonotonic", program).split())
    running = unit["MainPID"] != "0"
    started = time.time() - time.monotonic() + int(unit["ExecMainStartTimestampMonotonic"]) / 1e6
    if mark.exists():
        task.changes.append("the last restart was cut short")
    if running and started < config.stat().st_mtime <= time.time():
        task.changes.append(f"{config} has changed")
    if task.params["programs"] and is_replaced(Path("/proc", unit["MainPID"]), program):
        task.changes.append(f"{program} has been replaced")
    return {"running": running, "interrupted": mark.exists(), "mark": str(mark),
            "release": task.run(program, "--version").split()[1]}


if __name__ == "__main__":
    Task(daemon={"choices": list(PROGRAMS), "required": True},
         programs={"type": "bool", "required": True}).finish(work)
