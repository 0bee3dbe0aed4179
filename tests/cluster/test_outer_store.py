"""The kernel client's write path, with a stand-in for the module (tests/stand_in)."""

import json
import os

import pytest
from harness import BIN, SMALL, run, succeeded


def write(realm, mode):
    """Returns the stand-in's counts, once a FUSE mount has read what it wrote."""
    model = realm.directory / "model"
    counts = json.loads(succeeded(run(BIN.parent / "tests/stand_in_writer", mode, model,
                                      env={**os.environ, "BULKHEAD_CONFIG": str(realm.config)})))
    same = (realm.mnt / "written").read_bytes() == model.read_bytes()
    assert same
    return counts


def test_streams_stay_in_the_kernel(small_realm):
    counts = write(small_realm, "works")
    assert counts["moved"] > counts["taken"] > 0
    assert counts["stores"] and not counts["given_up"]


def test_the_kernel_writes_around_two_dead_servers(realm):
    for server in realm.servers[:2]:
        server.kill()
    counts = write(realm, "works")
    assert counts["later_parts"] and not counts["given_up"]


@pytest.mark.parametrize("mode", ["refuses", "loses"])
def test_the_daemon_stores_what_the_kernel_cannot(small_realm, mode):
    counts = write(small_realm, mode)
    assert counts["given_up"] and not counts["stores"]


@pytest.mark.parametrize("options", [(*SMALL, "--cipher", "aes-256-gcm"),
                                     ("--servers", "4", "--ec", "1+3")], ids=["gcm", "1+3"])
def test_other_ciphers_and_codes_go_through_the_daemon(make_realm, options):
    counts = write(make_realm(*options), "works")
    assert counts["taken"] and not counts["moved"]
