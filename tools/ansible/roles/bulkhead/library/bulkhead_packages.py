#!/usr/bin/python3
"""Returns, as `files`, those of the controller's package files that this host should install."""

import os

from ansible.module_utils.bulkhead import Json, Refusal, Task


def installed_versions(task: Task) -> dict[str, str]:
    rows = map(str.split, task.run("dpkg-query", "--show", "--showformat",
                                   "${db:Status-Status} ${Package} ${Version}\n").splitlines())
    return {row[1]: row[2] for row in rows
            if row[0] == "installed" and row[1].startswith(("bulkhead-", "libbulkhead"))}


def work(task: Task) -> Json:
    installed = installed_versions(task)
    architectures = ("all.deb", task.run("dpkg", "--print-architecture").strip() + ".deb")
    offers = [(parts[0], parts[1], file) for file in task.params["files"]
              if len(parts := os.path.basename(file).split("_")) == 3 and parts[2] in architectures]
    upgrade = task.params["upgrade"] and bool(task.params["files"])
    names = [name for name in task.params["wanted"] if name not in installed]
    files = []
    for name in names + (list(installed) if upgrade else []):
        found = [offer for offer in offers if offer[0] == name]
        if len(found) != 1:
            raise Refusal(f"bulkhead_debs has {len(found)} files of {name} for this host: name a "
                          "directory that holds the packages of one release")
        _, version, file = found[0]
        if not upgrade and version != installed.get("bulkhead-cli", version):
            raise Refusal(f"{name} {version} does not go with this host's bulkhead-cli "
                          f"{installed['bulkhead-cli']}: run upgrade.yml first")
        if version != installed.get(name):
            files.append(file)
            task.changes.append(f"install {name} {version}")
    return {"files": files}


if __name__ == "__main__":
    Task(wanted={"type": "list", "elements": "str", "required": True},
         files={"type": "list", "elements": "str", "required": True},
         upgrade={"type": "bool", "default": False}).finish(work)
