"""mount.bulkhead's own arguments. guest_kernel_mounting.py mounts with it."""

import pytest

from harness import BIN, refused, run, succeeded

HELPER = BIN / "mount.bulkhead"


@pytest.mark.parametrize("line, cause", [
    ("a/b", "a volume and a directory"),
    ("a/b . -o rw,noexec", "no option noexec"),
    ("a/b . -o config", "needs a value"),
    ("a/b . -o config=", "needs a value"),
    ("a/b . -o metrics", "metrics=HOST:PORT"),
    ("a/b . -N 1", "-N is unknown"),
    ("ab . -o ro", "TENANT/VOLUME"),
    ("a/b . -o config=absent", "absent"),
    ("a/b . -s -o colour=blue,config=absent", "absent"),
])
def test_a_bad_line_is_refused(tmp_path, line, cause):
    assert cause in refused(run(HELPER, *line.split(), cwd=tmp_path))


def test_help_and_a_dry_run(tmp_path):
    assert "config=FILE" in succeeded(run(HELPER, "--help"))
    options = "defaults,_netdev,x-systemd.automount,config=absent"
    assert succeeded(run(HELPER, "a/b", tmp_path, "-f", "-o", options)) == ""
