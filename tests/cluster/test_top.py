"""The live view: its routes, and `bulkhead top` with and without a terminal."""

import contextlib
import fcntl
import json
import os
import select
import signal
import socket
import struct
import subprocess
import termios
import threading

import pytest

from harness import BIN, PATIENCE_SEC, SMALL, Mount, wait_until, write_synced
from rest import Rest

HOSTILE = "m\x1b]0;owned\x07\x1b[31m\x9b\x7f\u202e"
SPELT_OUT = r"m\x1b]0;owned\x07\x1b[31m\u009b\x7f\u202e"
LEAVES_SCREEN = b"\x1b[?1049l"


class Top:
    """`bulkhead top` on a pseudo-terminal."""

    def __init__(self, realm, *options):
        self.master, self.slave = os.openpty()
        self.modes = termios.tcgetattr(self.slave)
        self.output = b""
        self.set_size(24, 250)
        environment = {key: value for key, value in os.environ.items()
                       if key not in ("LINES", "COLUMNS")}
        # A group of its own in this session: an orphaned one cannot be suspended.
        self.process = subprocess.Popen(
            [BIN / "bulkhead", "--config", realm.config, "top", *options],
            stdin=self.slave, stdout=self.slave, stderr=self.slave, process_group=0,
            env=environment | {"TERM": "screen", "LC_ALL": "C.UTF-8"})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)
        print(self.output[-3000:])

    def set_size(self, lines, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def read(self, wait_sec=0):
        start = len(self.output)
        while select.select([self.master], [], [], wait_sec)[0]:
            self.output += os.read(self.master, 65536)
        return self.output[start:]

    def shows(self, text, without="\0"):
        """Waits for a whole picture with this text."""
        def picture():
            assert self.process.poll() is None
            self.read()
            os.write(self.master, b"\f")
            drawn = self.read(0.05).decode(errors="replace")
            return text in drawn and without not in drawn
        wait_until(picture)

    def is_restored(self):
        return termios.tcgetattr(self.slave) == self.modes and LEAVES_SCREEN in self.read()

    def ends_cleanly(self):
        return self.process.wait(PATIENCE_SEC) == 0 and self.is_restored()


@contextlib.contextmanager
def writing(path):
    stop = threading.Event()

    def write():
        while not stop.wait(0.1):
            write_synced(path, bytes(256 << 10))

    thread = threading.Thread(target=write)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def check_roles(admin):
    def bearer(role, **bounds):
        return admin.with_token(admin.post("/v1/tokens", role=role, **bounds)["secret"])

    acme, operator = bearer("tenant-admin", tenant="acme"), bearer("operator")
    for by in ("tenant", "volume", "client"):
        seen = acme.get("/v1/activity", by=by)
        assert {row["tenant"] for row in seen["rows"]} == {"acme"} and not seen["background"]
        assert seen["total"]["write_bytes_per_sec"] == seen["rows"][0]["rates"][
            "write_bytes_per_sec"]
    assert seen["rows"][0]["host"] == socket.gethostname()
    assert seen["rows"][0]["mount_point"].endswith(HOSTILE)
    rows = operator.get("/v1/activity", by="client")["rows"]
    assert {(row["tenant"], row["host"], row["mount_point"]) for row in rows} == {
        ("acme", None, None), ("demo", None, None)}

    wait_until(lambda: admin.get("/v1/activity/history", by="tenant")["count"] == 2)
    past = acme.get("/v1/activity/history")
    own, = past["series"]
    assert (own["tenant"], own["volume"], past["background"]) == ("acme", "data", None)
    assert past["total"]["write_bytes_per_sec"] == own["write_bytes_per_sec"]
    roles = {record["actor"].get("role") for record in admin.all("/v1/audit/records", "records")}
    assert "realm-admin" in roles and not roles & {"tenant-admin", "operator"}

    for path in ("/v1/activity", "/v1/activity/history"):
        other, absent = (acme.request("GET", f"{path}?tenant={name}") for name in ("demo", "none"))
        assert (other.status, other.data) == (403, absent.data)
        for query, status in [("limit=1001", 400), ("volume=data", 400), ("tenant=none", 404)]:
            assert admin.request("GET", f"{path}?{query}").status == status


def check_terminal(realm):
    with Top(realm, "--interval", "0.3") as top:
        top.shows("* acme/data")
        top.shows("max 1.0M/s")
        os.write(top.master, b"c>")
        top.shows(SPELT_OUT)
        top.shows("by read")
        top.set_size(10, 50)
        top.process.send_signal(signal.SIGWINCH)
        top.shows("READ/s", without="LATENCY")

        top.process.send_signal(signal.SIGTSTP)
        os.waitid(os.P_PID, top.process.pid, os.WSTOPPED)
        assert top.is_restored()
        top.process.send_signal(signal.SIGCONT)
        wait_until(lambda: termios.tcgetattr(top.slave) != top.modes)
        os.write(top.master, b"t")
        top.shows("TENANT")
        top.process.terminate()
        assert top.ends_cleanly()
        assert not any(part.encode() in top.output for part in ("\x1b]", "\x07", "\x9b", "\u202e"))


def test_two_tenants_are_seen_by_those_who_may_and_names_stay_text(small_realm, workspace):
    realm, admin = small_realm, Rest.of(small_realm)
    realm.cli("tenant", "create", "acme")
    realm.cli("volume", "create", "acme/data", "--storageset", "default", "--max-bandwidth", "1M")
    (workspace / "host").mkdir()
    mount = Mount(realm.config, "acme/data", workspace / "host" / HOSTILE)
    with writing(realm.mnt / "file"), writing(mount.path / "file"):
        def rates():
            return [row["rates"] for row in admin.get("/v1/activity", sort="name")["rows"]]

        wait_until(lambda: [(bool(each["write_bytes_per_sec"]), bool(each["throttled_ms_per_sec"]))
                            for each in rates()] == [(True, True), (True, False)])
        check_roles(admin)
        check_terminal(realm)

    assert SPELT_OUT in realm.cli("top", "--by", "client")
    lines = realm.cli("top", "--by", "client", "--tenant", "acme", "--json", "--count", "2",
                      "--interval", "0.1").splitlines()
    assert len(lines) == 2 and all(line.isascii() and line.isprintable() for line in lines)
    assert any(HOSTILE in (row["mount_point"] or "") for row in json.loads(lines[1])["rows"])
    assert "tenant, volume, client" in realm.refuses("top", "--by", "node")
    assert "0.1 to 3600" in realm.refuses("top", "--interval", "nan")
    wait_until(lambda: not admin.get("/v1/activity")["total"]["write_bytes_per_sec"])
    assert mount.unmount() == 0


@pytest.mark.soak
def test_top_outlasts_a_failover_and_obeys_keys_while_no_mds_answers(make_realm):
    realm = make_realm(*SMALL, "--mds", "3")
    wait_until(realm.in_sync)
    with Top(realm, "--by", "client") as top:
        with writing(realm.mnt / "file"):
            top.shows(str(realm.mnt))
            realm.primary(None).kill()
            os.write(top.master, b"v")
            top.shows("LIMITS")
            top.shows("demo/data", without="No answer")
            os.write(top.master, b"c")
            top.shows(str(realm.mnt))
        left = [mds for mds in realm.all_mds if mds.running()]
        for mds in left:
            mds.freeze()
        top.shows("No answer")
        os.write(top.master, b"q")
        assert top.ends_cleanly()
        for mds in left:
            mds.thaw()
