"""What the role's modules share: running programs, replacing files and reporting changes."""

import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any, Callable

from ansible.module_utils.basic import AnsibleModule

CONFIG = Path("/etc/bulkhead/config")
NAME = r"[a-z0-9][a-z0-9._-]{0,62}"

Json = dict[str, Any]


class Refusal(Exception):
    """Its text names the cause and the cure."""


def check_text(value: object, pattern: str, what: str, cure: str) -> str:
    """YAML makes numbers of 0770 and 1.10, which would come back as other text."""
    if not isinstance(value, str):
        raise Refusal(f"{what} is {value!r}, which is not text: put it in quotes")
    if not re.fullmatch(pattern, value):
        raise Refusal(f"{what} cannot be {value!r}: {cure}")
    return value


def check_unique(values: list[str], what: str) -> None:
    seen = set()
    for value in values:
        if value in seen:
            raise Refusal(f"{what} {value} is listed twice: keep one")
        seen.add(value)


class Task:
    """One run of a module. `changes` has a line for each, made or, in check mode, due."""

    def __init__(self, **arguments: Json) -> None:
        self.module = AnsibleModule(argument_spec=arguments, supports_check_mode=True)
        self.params: Json = self.module.params
        self.checking: bool = self.module.check_mode
        self.changes: list[str] = []

    def run(self, *argv: str) -> str:
        status, output, complaint = self.module.run_command(list(argv), expand_user_and_vars=False)
        if status != 0:
            raise Refusal(f"{' '.join(argv)}: {complaint.strip()}")
        return str(output)

    def change(self, *argv: str) -> None:
        if not self.checking:
            self.run(*argv)
        self.changes.append(" ".join(argv))

    def ask_realm(self, *words: str) -> list[Json]:
        if self.checking and not CONFIG.exists():  # this run would have made the realm
            return []
        return list(json.loads(self.run("bulkhead", "--config", str(CONFIG), *words, "--json")))

    def change_realm(self, *words: str) -> None:
        if not self.checking:
            self.run("bulkhead", "--config", str(CONFIG), *words)
        self.changes.append(" ".join(["bulkhead", *words]))

    def write_lines(self, path: Path, lines: list[str]) -> None:
        """Atomically, with the owner and mode that the file has."""
        if self.checking:
            return
        path = path.resolve()
        fd, temporary = tempfile.mkstemp(dir=path.parent)
        with open(fd, "w", encoding="utf-8", errors="surrogateescape") as file:
            file.writelines(f"{line}\n" for line in lines)
            file.flush()
            os.fsync(fd)
        self.module.atomic_move(temporary, str(path))

    def finish(self, work: Callable[["Task"], Json]) -> None:
        try:
            result = work(self)
        except (Refusal, OSError) as problem:
            self.module.fail_json(msg=str(problem), changed=bool(self.changes),
                                  changes=self.changes)
        self.module.exit_json(changed=bool(self.changes), changes=self.changes,
                              diff={"prepared": "\n".join(self.changes)}, **result)


def read_lines(path: Path) -> list[str]:
    text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    return text.removesuffix("\n").split("\n") if text else []
