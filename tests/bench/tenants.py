#!/usr/bin/python3
"""Measures onboarding, and the MDS's memory with many volumes. Needs root, curl, and `bulkhead`.

    tests/bench/tenants.py SCRATCH [--volumes 1000]

Each tenant is made by one curl call, and its volume is mounted, written to and unmounted.
"""

import argparse
import json
import re
import statistics
import time
from pathlib import Path

from realm import Realm, local_realm, run


def onboard_and_mount(realm: Realm, mds: str, token: str, tenant: str) -> tuple[float, float]:
    """The seconds until it has a credential, and until a write is durable."""
    home = realm.directory / "tenant"
    (home / "mnt").mkdir(parents=True, exist_ok=True)
    (home / f"{tenant}.key").write_text(run("openssl", "rand", "-hex", "32"))
    (home / "config").write_text(f"mds = {mds}\ncredential = pem\nkey_directory = .\n"
                                 "log_directory = .\n")
    body = {"storageset": "default", "key_reference": f"file:{tenant}.key", "quota_bytes": 1 << 30}
    began = time.monotonic()
    reply = run("curl", "-sS", "--fail-with-body", "--noproxy", "*", "-X", "PUT",
                "--cacert", realm.directory / "authority.pem", "--oauth2-bearer", token,
                "--json", json.dumps(body), f"https://{mds}/v1/tenants/{tenant}/volumes/data")
    (home / "pem").write_text(json.loads(reply)["pem"])
    onboarded = time.monotonic()
    run("bulkhead", "mount", "--config", home / "config", f"{tenant}/data", home / "mnt")
    (home / "mnt/file").write_text(tenant)
    run("sync", home / "mnt")
    written = time.monotonic()
    run("umount", home / "mnt")
    return onboarded - began, written - began


def peak_mib(realm: Realm) -> int:
    pid = int((realm.directory / "mds-0/pid").read_text())
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) >> 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--volumes", type=int, default=1000)
    options = parser.parse_args()
    with local_realm(options.scratch.resolve()) as realm:
        mds = realm.report("mds", "list")[0]["address"]
        token = realm.cli("token", "create", "--role", "realm-admin").strip()
        times = [onboard_and_mount(realm, mds, token, f"t{n}") for n in range(options.volumes)]
        for name, column in zip(("credential", "first durable write"), zip(*times)):
            print(f"{name}: median {statistics.median(column):.2f} s, most {max(column):.2f} s")
        print(f"MDS's peak memory: {peak_mib(realm)} MiB")
        run("bulkhead", "local", "down", realm.directory)
        began = time.monotonic()
        realm.up()
        print(f"restart: {time.monotonic() - began:.1f} s, {peak_mib(realm)} MiB")


if __name__ == "__main__":
    main()
