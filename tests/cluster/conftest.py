import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

import janitor  # noqa: E402
import syscalls  # noqa: E402
from harness import BUG_REPORT, IN_GUEST, SMALL, Realm, edit_config  # noqa: E402

LOG_TAIL_LINES = 25
JANITOR_GRACE_SEC = 10


def check_logs(directory):
    """Prints the end of each log, which pytest shows on a failure, and looks for bug reports."""
    reports = []
    for pattern in ("*.log", "*/*/log", "*/logs/*.log"):
        for log in sorted(directory.glob(pattern)):
            text = log.read_text(errors="replace")
            print(f"--- {log.relative_to(directory)}", *text.splitlines()[-LOG_TAIL_LINES:],
                  sep="\n")
            if found := BUG_REPORT.search(text):
                reports.append(f"{log}:\n{text[max(found.start() - 200, 0):][:8000]}")
    if reports:
        pytest.fail("\n".join(reports), pytrace=False)


@pytest.fixture(scope="session", autouse=True)
def own_network():
    """Otherwise a test that runs beside this one could take the port of a daemon that is down."""
    if IN_GUEST:  # it runs one test at a time, and Soft-RoCE stays in the first namespace
        return
    if syscalls.outcome(syscalls.unshare, syscalls.NEW_NETWORK) is None:  # it takes privilege
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


@pytest.fixture
def workspace(request, monkeypatch):
    """An empty directory. Daemons and mounts inside it do not outlive the test."""
    # Not /tmp, which is often too small or cannot do direct I/O.
    scratch = os.environ.get("TMPDIR", "/var/tmp")
    directory = Path(tempfile.mkdtemp(prefix="bulkhead-test-", dir=scratch)).resolve()
    directory.chmod(0o755)
    monkeypatch.setenv("BULKHEAD_RUN_DIRECTORY", str(directory / "run"))
    monkeypatch.setenv("BULKHEAD_NO_SCOPE", "1")
    marker = request.node.get_closest_marker("timeout")
    usual = request.config.getoption("timeout") or request.config.getini("timeout")
    limit = float(marker.args[0] if marker else usual)
    guard = subprocess.Popen(
        [sys.executable, janitor.__file__, directory, str(limit + JANITOR_GRACE_SEC)],
        stdin=subprocess.PIPE, start_new_session=True)
    yield directory
    guard.communicate()
    try:
        check_logs(directory)
    finally:
        shutil.rmtree(directory)


@pytest.fixture
def make_realm(workspace):
    """Takes options for `local up`, and config keys for each MDS, each server and all clients."""
    realms = []

    def make(*options, name=None, mds=None, server=None, client=None, start=True):
        realm = Realm(workspace / (name or f"realm-{len(realms)}"))
        realms.append(realm)
        if start:
            realm.up(*options)
        if mds or server or client:
            realm.down()
            for daemon in realm.all_mds:
                edit_config(daemon.config, **mds or {})
            edit_config(realm.config, **client or {})
            for daemon in realm.servers:
                edit_config(daemon.config, **server or {})
            realm.up()
        return realm

    yield make
    # A clean exit is what makes LeakSanitizer look. The janitor ends whatever this does not.
    for realm in realms:
        realm.run("local", "down", realm.directory)


@pytest.fixture
def realm(make_realm):
    return make_realm()


@pytest.fixture
def small_realm(make_realm):
    """Takes half as long to start, for tests that do not care how data is spread."""
    return make_realm(*SMALL)
