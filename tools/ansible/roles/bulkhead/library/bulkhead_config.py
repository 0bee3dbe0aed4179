#!/usr/bin/python3
"""Sets keys in a config file that a join command wrote, its list of MDS, and new targets.

A line that this added is marked, and goes again with its setting. No target is ever removed.
"""

import os
import re
import shutil
from pathlib import Path

from ansible.module_utils.bulkhead import Json, Refusal, Task, check_text, read_lines

MARK = "  # set by Ansible"
LINE = re.compile(r"\s*(\w+)\s*[=:]\s*(.*?)(?:\s+[#;].*)?\s*")
VALUE = r"[^\x00-\x20#;](?:[^\x00-\x20]| (?![#;]|$))*"
VALUE_CURE = "write it on one line, with no space at an end or before # or ;"


def spell(key: str, given: object) -> list[str]:
    """A list stands for a key that repeats."""
    def word(value: object) -> object:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return str(value) if isinstance(value, int) else value

    check_text(key, "[a-z_]+", "a config key", "use lower-case letters and '_'")
    if key == "target":
        raise Refusal("target is no setting: use bulkhead_targets")
    return [check_text(word(value), VALUE, key, VALUE_CURE)
            for value in (given if isinstance(given, list) else [given])]


def lines_of(lines: list[str], key: str) -> dict[int, str]:
    """Their values, by index."""
    return {index: match[2] for index, line in enumerate(lines)
            if (match := LINE.fullmatch(line)) and match[1].lower() == key}


def set_key(task: Task, lines: list[str], key: str, values: list[str]) -> list[str]:
    old = lines_of(lines, key)
    if [re.split(r"\s*,\s*", value) for value in old.values()] == [
            re.split(r"\s*,\s*", value) for value in values]:
        return lines
    task.changes += [f"{key} = {value}" for value in values] or [f"remove {key}"]
    mark = MARK if all(lines[index].endswith(MARK) for index in old) else ""
    kept = [line for index, line in enumerate(lines) if index not in old]
    return kept + [f"{key} = {value}{mark}" for value in values]


def add_target(task: Task, target: Path) -> None:
    """Its parent must exist: a drive that is not mounted should not fill the root file system."""
    if not target.parent.is_dir():
        raise Refusal(f"there is no directory {target.parent}: mount the drive there")
    if target.exists() and set(os.listdir(target)) - {"lost+found"}:
        raise Refusal(f"the new target {target} is not empty: choose a directory of its own")
    if not task.checking:
        target.mkdir(mode=0o700, exist_ok=True)
        shutil.chown(target, "bulkhead", "bulkhead")
    task.changes.append(f"target = {target}")


def work(task: Task) -> Json:
    path = Path(task.params["path"])
    settings = {key: spell(key, given) for key, given in task.params["settings"].items()}
    if task.checking and not path.exists():  # this run would have joined
        task.changes.append(f"write {path}")
        return {}
    lines = read_lines(path)
    # A client in a tenant's network knows the MDS by other addresses.
    known = re.split(r"\s*,\s*", ",".join(lines_of(lines, "mds").values()))
    if set(known) & set(task.params["mds"]):
        settings.setdefault("mds", spell("mds", ", ".join(task.params["mds"])))
    marked = [match[1] for line in lines if line.endswith(MARK) and (match := LINE.fullmatch(line))]
    for key in [*settings, *(key for key in dict.fromkeys(marked) if key not in settings)]:
        lines = set_key(task, lines, key, settings.get(key, []))
    for given in task.params["targets"]:
        target = Path(check_text(given, VALUE, "a target", VALUE_CURE))
        if target not in [path.parent / value for value in lines_of(lines, "target").values()]:
            add_target(task, target)
            lines.append(f"target = {target}")
    if task.changes:
        task.write_lines(path, lines)
    return {}


if __name__ == "__main__":
    Task(path={"required": True}, settings={"type": "dict", "required": True},
         mds={"type": "list", "elements": "str", "default": []},
         targets={"type": "list", "elements": "raw", "default": []}).finish(work)
