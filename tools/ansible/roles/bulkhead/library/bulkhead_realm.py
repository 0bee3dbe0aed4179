#!/usr/bin/python3
"""Brings racks, StorageSets, tenants and volumes in line with lists of them.

What the lists leave out is left alone. The whole plan is made before any of it is carried out.
"""

import enum
import re
from fractions import Fraction
from typing import Any, Iterator

from ansible.module_utils.bulkhead import NAME, Json, Refusal, Task, check_text, check_unique

RATES = ["bandwidth", "iops", "metadata_ops"]
QUOTAS = ["quota", "quota_inodes"]
TENANT_LIMITS = QUOTAS + [f"default_max_{rate}" for rate in RATES]
VOLUME_LIMITS = QUOTAS + [f"{end}_{rate}" for end in ("min", "max") for rate in RATES] + ["weight"]
VOLUME_SWITCHES = ["protect", "audit_opens"]
NAME_CURE = "use up to 63 lower-case letters, digits, '-', '_' and '.'"


class Phase(enum.IntEnum):
    """Guarantees must fit their StorageSet at every step, and deletions come last."""

    GROW = enum.auto()
    RELEASE = enum.auto()
    CLAIM = enum.auto()
    SHRINK = enum.auto()
    DELETE_VOLUME = enum.auto()
    DELETE = enum.auto()


Steps = Iterator[tuple[Phase, list[str]]]


def read_limit(name: str, key: str, given: object) -> int | None:
    text = str(given).strip()
    if text.lower() == "none":
        return 1 if key == "weight" else None
    is_size = key == "quota" or key.endswith("bandwidth")
    size = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)\s*([KMGTP])(?:i?B|i)?", text, re.IGNORECASE)
    if size and is_size:
        return int(Fraction(size[1]) * 1024 ** "BKMGTP".index(size[2].upper()))
    if re.fullmatch("[1-9][0-9]*", text):
        return int(text)
    example = "a size such as 10G" if is_size else "a whole number above 0"
    raise Refusal(f"{key} of {name} cannot be {given!r}: write {example}, or none")


def differences(wanted: Json, found: Json | None, limits: list[str]) -> Json:
    """For something new, all that are given: a `none` keeps a tenant's default cap away."""
    values = {key: read_limit(wanted["name"], key, wanted[key])
              for key in limits if wanted[key] is not None}
    values |= {key: wanted[key] for key in VOLUME_SWITCHES if wanted.get(key) is not None}
    return {key: value for key, value in values.items()
            if not found or found["quota_bytes" if key == "quota" else key] != value}


def spell(values: Json) -> list[str]:
    def word(value: Any) -> str:
        if isinstance(value, bool):
            return "on" if value else "off"
        return "none" if value is None else str(value)

    return [f"--{key.replace('_', '-')}={word(value)}" for key, value in values.items()]


def check_fixed(wanted: Json, found: Json, key: str) -> None:
    if wanted[key] is not None and wanted[key] != found[key]:
        raise Refusal(f"{wanted['name']} has the {key} {found[key]}, which cannot become "
                      f"{wanted[key]}: make another, and copy the data")


def require(wanted: Json, *keys: str) -> None:
    for key in keys:
        if not wanted[key]:
            raise Refusal(f"{wanted['name']} does not exist yet: give its {key}")


def plan_storageset(wanted: Json, found: Json | None) -> Steps:
    name = wanted["name"]
    nodes = [check_text(node, NAME, f"a node of {name}", NAME_CURE)
             for node in wanted["nodes"] or []]
    values = differences(wanted, found, RATES)
    if wanted["state"] == "absent":
        if found:
            yield Phase.DELETE, ["storageset", "delete", name]
        return
    if not found:
        require(wanted, "ec", "nodes")
        yield Phase.GROW, ["storageset", "create", name, f"--ec={wanted['ec']}", *nodes,
                           *spell(values)]
        return
    check_fixed(wanted, found, "ec")
    members = [node for node in found["nodes"] if node not in found["leaving_nodes"]]
    if joining := [node for node in nodes if node not in members]:
        yield Phase.GROW, ["storageset", "add", name, *joining]
    if nodes and (leaving := [node for node in members if node not in nodes]):
        yield Phase.SHRINK, ["storageset", "remove", name, *leaving]
    for key, value in values.items():
        phase = Phase.GROW if (value or 0) > (found[key] or 0) else Phase.SHRINK
        yield phase, ["storageset", "set", name, *spell({key: value})]


def plan_tenant(wanted: Json, found: Json | None) -> Steps:
    values = differences(wanted, found, TENANT_LIMITS)
    if wanted["state"] == "absent":
        if found:
            yield Phase.DELETE, ["tenant", "delete", wanted["name"]]
    elif values or not found:
        yield Phase.GROW, ["tenant", "set" if found else "create", wanted["name"], *spell(values)]


def plan_volume_deletion(wanted: Json, found: Json) -> Steps:
    """The figures may lag. Without --force, the realm itself refuses a volume with files."""
    name = wanted["name"]
    if found["protect"]:
        raise Refusal(f"{name} is protected: first run with protect: false and state: present")
    if wanted["destroy_data"]:
        yield Phase.DELETE_VOLUME, ["volume", "delete", name, "--force", "--snapshots"]
    elif found["snapshots"] or (found["inodes"] or 0) > 1:
        raise Refusal(f"{name} holds files or snapshots: to lose them, add destroy_data: {name}")
    else:
        yield Phase.DELETE_VOLUME, ["volume", "delete", name]


def creation_options(wanted: Json) -> list[str]:
    if wanted["mode"] is not None:
        check_text(wanted["mode"], "[0-7]{3,4}", f"the mode of {wanted['name']}",
                   "write it in octal")
    values = {key: wanted[key] for key in ("storageset", "cipher", "key", "mode") if wanted[key]}
    if wanted["owner"] is not None or wanted["group"] is not None:
        values["owner"] = f"{wanted['owner'] or 0}:{wanted['group'] or 0}"
    return spell(values)


def plan_volume(wanted: Json, found: Json | None) -> Steps:
    name = wanted["name"]
    values = differences(wanted, found, VOLUME_LIMITS)
    options = creation_options(wanted)
    if wanted["destroy_data"] is not None and wanted["destroy_data"] != name:
        raise Refusal(f"destroy_data must repeat the volume's name, {name}: correct or remove it")
    if wanted["state"] == "absent":
        if found:
            yield from plan_volume_deletion(wanted, found)
    elif not found:
        require(wanted, "storageset")
        yield Phase.CLAIM, ["volume", "create", name, *options, *spell(values)]
    elif found["state"] != "running":
        raise Refusal(f"{name} is {found['state']}: {found['advice'] or found['cause']}")
    else:
        check_fixed(wanted, found, "storageset")
        check_fixed(wanted, found, "cipher")
        claims = any(key.startswith("min_") and (value or 0) > (found[key] or 0)
                     for key, value in values.items())
        if values:
            yield Phase.CLAIM if claims else Phase.RELEASE, ["volume", "set", name, *spell(values)]


def plan_racks(task: Task) -> Steps:
    for node in task.ask_realm("node", "list") if task.params["racks"] else []:
        rack = task.params["racks"].get(node["name"])
        if rack and rack != (node["rack"] or "none"):
            yield Phase.GROW, ["node", "set", node["name"], f"--rack={rack}"]


def work(task: Task) -> Json:
    steps = list(plan_racks(task))
    for noun, plan, pattern in [("storageset", plan_storageset, NAME),
                                ("tenant", plan_tenant, NAME),
                                ("volume", plan_volume, f"{NAME}/{NAME}")]:
        flags = ["--all"] if noun == "volume" else []
        listed = task.params[f"{noun}s"]
        cure = f"write TENANT/VOLUME, and for each {NAME_CURE}" if "/" in pattern else NAME_CURE
        check_unique([check_text(wanted["name"], pattern, f"a {noun}'s name", cure)
                      for wanted in listed], f"the {noun}")
        found = {row["name"]: row for row in task.ask_realm(noun, "list", *flags)}
        for wanted in listed:
            steps += plan(wanted, found.get(wanted["name"]))
    for _, words in sorted(steps, key=lambda step: step[0]):
        task.change_realm(*words)
    return {}


def list_of(limits: list[str], **more: Json) -> Json:
    options = {"name": {"type": "raw", "required": True},
               "state": {"choices": ["present", "absent"], "default": "present"},
               **{key: {"type": "raw"} for key in limits}, **more}
    return {"type": "list", "elements": "dict", "default": [], "options": options}


if __name__ == "__main__":
    Task(racks={"type": "dict", "default": {}},
         storagesets=list_of(RATES, ec={}, nodes={"type": "list", "elements": "raw"}),
         tenants=list_of(TENANT_LIMITS),
         volumes=list_of(VOLUME_LIMITS, storageset={}, cipher={}, key={"no_log": False},
                         owner={"type": "int"}, group={"type": "int"}, mode={"type": "raw"},
                         protect={"type": "bool"}, audit_opens={"type": "bool"},
                         destroy_data={"type": "raw"})).finish(work)
