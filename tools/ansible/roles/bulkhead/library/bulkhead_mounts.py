#!/usr/bin/python3
"""Keeps a host's mounts and their lines in /etc/fstab, and the owner and mode of their roots.

A mount's *home* is the directory with its config, credential and key. Mounts of one volume with the
same rights share one. `homes` returns those that are needed, and `unused` those that are not.
"""

import os
import re
import stat
from pathlib import Path

from ansible.module_utils.bulkhead import (NAME, Json, Refusal, Task, check_text, check_unique,
                                           read_lines)

FSTAB = Path("/etc/fstab")
HOMES = Path("/etc/bulkhead/volumes")
TYPES = ("bulkhead", "fuse.bulkhead")


def escape(field: str) -> str:
    return re.sub(r"[ \\]", lambda match: f"\\{ord(match[0]):03o}", field)


def entries_at(lines: list[str], path: str) -> dict[int, list[str]]:
    """The fields of those lines of an fstab or of /proc/self/mounts, by index."""
    return {index: fields for index, fields in enumerate(map(str.split, lines))
            if len(fields) > 2 and not fields[0].startswith("#")
            and os.path.normpath(fields[1]) == escape(path)}


def check_mount(mount: Json) -> None:
    check_text(mount["volume"], f"{NAME}/{NAME}(@[A-Za-z0-9._-]+)?", "a mount's volume",
               "write TENANT/VOLUME, or TENANT/VOLUME@SNAPSHOT")
    path = check_text(mount["path"], r"/+[^/\x00-\x1f][^\x00-\x1f]*", "a mount's path",
                      "give an absolute path other than /")
    mount["path"] = os.path.normpath(path)
    for option in mount["options"]:
        check_text(option, r"(?!(config=|r[ow]$))[a-z][^,\x00-\x1f]*", f"an option of {path}",
                   "give one an item, and leave config, ro and rw to the role")


def home_of(mount: Json) -> Json:
    volume = mount["volume"].partition("@")[0]
    read_only = mount["read_only"] or "@" in mount["volume"]
    kind = ("ro" if read_only else "rw") + ("-squash" if mount["root_squash"] else "")
    directory = HOMES / volume / kind
    return {"volume": volume, "kind": kind, "directory": str(directory),
            "flags": ["--read-only"] * read_only + ["--root-squash"] * mount["root_squash"],
            "joined": (directory / "config").exists()}


def entry_of(mount: Json) -> list[str]:
    home = home_of(mount)
    options = ["_netdev", "nofail", "guard", f"config={home['directory']}/config",
               *["ro"] * ("--read-only" in home["flags"]), *mount["options"]]
    return [mount["volume"], escape(mount["path"]), "bulkhead", escape(",".join(options)), "0", "0"]


def settle_mount(task: Task, lines: list[str], mount: Json) -> list[str]:
    """Unmounts first, so that a mount that is in use keeps its line."""
    path = mount["path"]
    listed = entries_at(lines, path)
    # Resolving the path itself would hang on a mount that is stuck.
    real = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    live = [fields for fields in entries_at(read_lines(Path("/proc/self/mounts")), real).values()
            if fields[2] != "autofs"]
    if any(fields[2] not in TYPES for fields in [*listed.values(), *live]):
        raise Refusal(f"{path} belongs to another file system: choose another path")
    wanted = [entry_of(mount)] if mount["state"] == "mounted" else []
    differs = list(listed.values()) != wanted
    if live and (differs or not wanted):
        task.change("umount", path)
    if differs:
        lines = [line for index, line in enumerate(lines) if index not in listed]
        lines += [" ".join(fields) for fields in wanted]
        task.write_lines(FSTAB, lines)
        task.changes.append(f"{FSTAB}: {lines[-1] if wanted else 'remove ' + path}")
        task.change("systemctl", "daemon-reload")
    if wanted and (differs or not live):
        if not task.checking:
            os.makedirs(path, exist_ok=True)
        task.change("mount", "--target", path)
    return lines


def settle_root(task: Task, mount: Json) -> None:
    """The realm sets these only when it makes the volume. After that it takes a mount."""
    path = mount["path"]
    volume: Json = next((volume for volume in task.params["volumes"]
                         if volume.get("name") == mount["volume"]), {})
    if not volume or home_of(mount)["kind"] != "rw" or not os.path.ismount(path) or any(
            option.startswith("subdirectory=") for option in mount["options"]):
        return
    found = os.stat(path)
    owner, group = (now if volume.get(key) is None else int(volume[key])
                    for key, now in (("owner", found.st_uid), ("group", found.st_gid)))
    if (owner, group) != (found.st_uid, found.st_gid):
        task.change("chown", f"+{owner}:+{group}", path)
    if volume.get("mode") is not None:
        mode = int(check_text(volume["mode"], "[0-7]{3,4}", f"the mode of {mount['volume']}",
                              "write it in octal"), 8)
        if mode != stat.S_IMODE(found.st_mode):
            task.change("chmod", f"{mode:05o}", path)  # with fewer digits it keeps set-group-ID


def unused_homes(lines: list[str]) -> list[Json]:
    return [{"volume": str(home.parent.relative_to(HOMES)), "kind": home.name,
             "directory": str(home),
             "key_files": sorted(str(key.relative_to(home / "keys"))
                                 for key in home.glob("keys/**/*") if not key.is_dir())}
            for home in sorted(HOMES.glob("*/*/r[ow]*"))
            if not any(f"config={home}/config" in line for line in lines)]


def work(task: Task) -> Json:
    mounts = task.params["mounts"]
    for mount in mounts:
        check_mount(mount)
    check_unique([mount["path"] for mount in mounts], "the path")
    present = [mount for mount in mounts if mount["state"] == "mounted"]
    lines = read_lines(FSTAB)
    if task.params["only_remove"]:
        for mount in reversed(mounts):
            if mount["state"] == "absent":
                lines = settle_mount(task, lines, mount)
        return {"homes": list({home["directory"]: home for home in map(home_of, present)}.values())}
    for mount in present:
        lines = settle_mount(task, lines, mount)
        settle_root(task, mount)
    return {"unused": unused_homes(lines)}


if __name__ == "__main__":
    Task(mounts={"type": "list", "elements": "dict", "required": True, "options": {
        "volume": {"required": True},
        "path": {"required": True},
        "read_only": {"type": "bool", "default": False},
        "root_squash": {"type": "bool", "default": False},
        "options": {"type": "list", "elements": "str", "default": []},
        "state": {"choices": ["mounted", "absent"], "default": "mounted"},
    }}, volumes={"type": "list", "elements": "dict", "default": []},
        only_remove={"type": "bool", "default": False}).finish(work)
