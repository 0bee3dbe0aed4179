#!/usr/bin/python3
"""Revokes a host's credential for a volume, before that host drops its copies of `key_files`.

Runs on the administrator's host, and fails if those copies might be the last.
"""

from ansible.module_utils.bulkhead import CONFIG, Json, Refusal, Task


def work(task: Task) -> Json:
    volume = task.params["volume"]
    for name in task.params["key_files"]:
        original = CONFIG.parent / "keys" / name
        if not original.is_file():
            raise Refusal(f"the administrator's host lacks {original}, so this copy of the key of "
                          f"{volume} may be the last: put it back there, or remove it by hand")
    if any(row["name"] == volume for row in task.ask_realm("volume", "list", "--all")):
        for credential in task.ask_realm("credential", "list", volume):
            if credential["label"] == task.params["label"]:
                task.change_realm("credential", "revoke", volume, str(credential["id"]))
    return {}


if __name__ == "__main__":
    Task(volume={"required": True}, label={"required": True},
         key_files={"type": "list", "elements": "str", "required": True}).finish(work)
