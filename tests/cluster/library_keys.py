"""Scenes for test_keys.py, which has made the volumes."""

import os
import resource
import signal
from pathlib import Path

from harness import wait_until
from libbulkhead import call, connect, open_file, pread, pwrite
from library_process import descriptors, in_child, threads

VOLUMES = "demo/file", "demo/kmip", "demo/pkcs11"


def read_all(realm):
    for name in VOLUMES:
        volume = connect(realm.config, name=name)
        assert pread(open_file(volume, "proof"), 99) == name.encode()
        call("disconnect", volume)


def uses_each_provider(realm):
    def state():
        return (descriptors(), resource.getrlimit(resource.RLIMIT_CORE),
                Path("/proc/self/coredump_filter").read_text())

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    before = state()
    read_all(realm)
    assert state() == before
    wait_until(lambda: len(threads("")) == 1)

    held = [connect(realm.config, name=name) for name in VOLUMES]
    in_child(lambda: read_all(realm))
    for volume in held:
        file = open_file(volume, "from-the-library", os.O_RDWR | os.O_CREAT)
        pwrite(file, b"x")
        call("fsync", file)

    # The test now searches this process, which must not hold what is searched for.
    (realm.directory / "scene.new").write_text(str(os.getpid()))
    (realm.directory / "scene.new").rename(realm.directory / "scene")
    wait_until(lambda: not (realm.directory / "scene").exists())
