"""The cluster tests' fixtures, and programs from conda-forge.

    def test_something(conda, small_realm):
        grpcurl = conda("grpcurl") / "grpcurl"

Environments are kept in $BULKHEAD_ENVS (default build-release/), one for each name in PACKAGES.
"""

import fcntl
import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
ENVIRONMENTS = Path(os.environ.get("BULKHEAD_ENVS") or ROOT / "build-release").resolve()
PACKAGES = {
    "grpcurl": "grpcurl",
    "kubernetes": "kubernetes-server kubernetes-client",
    "pytorch": "pytorch-cpu safetensors numpy packaging",
}
INSTALL_TIMEOUT_SEC = 1800

# By its path, since this module has the same name.
spec = importlib.util.spec_from_file_location("cluster", ROOT / "tests/cluster/conftest.py")
cluster = importlib.util.module_from_spec(spec)
spec.loader.exec_module(cluster)
workspace, make_realm = cluster.workspace, cluster.make_realm
realm, small_realm = cluster.realm, cluster.small_realm


def install(name):
    prefix = ENVIRONMENTS / name
    receipt = prefix / ".installed"
    ENVIRONMENTS.mkdir(parents=True, exist_ok=True)
    with open(ENVIRONMENTS / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not receipt.exists() or receipt.read_text() != PACKAGES[name]:
            if not shutil.which("micromamba"):
                pytest.fail(f"{PACKAGES[name]} must come from conda-forge: put micromamba on PATH",
                            pytrace=False)
            shutil.rmtree(prefix, ignore_errors=True)
            subprocess.run(["micromamba", "create", "--quiet", "--yes", "--prefix", prefix,
                            "--override-channels", "--channel", "conda-forge",
                            *PACKAGES[name].split()],
                           check=True, umask=0o022, timeout=INSTALL_TIMEOUT_SEC)
            receipt.write_text(PACKAGES[name])
    return prefix / "bin"


@pytest.fixture(scope="session")
def conda():
    """Takes a name in PACKAGES, and gives the directory of its programs, installed if need be.

    Unlike the cluster tests, these stay in the host's network namespace, for such downloads.
    """
    return install
