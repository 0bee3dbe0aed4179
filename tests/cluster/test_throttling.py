"""What a client makes of a low cap. The guests' tests take their realms through the same scenes."""

import mmap
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import KIB, MIB, wait_until, write_synced
from test_durability import check, content

PIECE_BYTES = 128 * KIB


def served(realm, name, **labels):
    return sum(server.metrics().sum(f"bulkhead_server_{name}", **labels)
               for server in realm.servers)


def assert_blames_no_node(page):
    assert page.sum("bulkhead_client_throttled_seconds_total") > 0
    assert page.sum("bulkhead_client_node_failures_total") == 0
    assert page.sum("bulkhead_client_evictions_total") == 0
    assert all(sample.value == 1 for sample in page.select("bulkhead_client_node_up"))


def a_low_cap_does_no_harm(realm, writer, reader, cap_bytes, seconds):
    """`writer` and `reader` are the roots of two mounts. The second recalls the file at once."""
    realm.cli("volume", "set", "demo/data", "--max-bandwidth", str(cap_bytes))
    throttled = served(realm, "throttled_seconds_total")

    def meets_the_cap():
        write_synced(writer / "first", bytes(cap_bytes))
        return served(realm, "throttled_seconds_total") > throttled

    wait_until(meets_the_cap)
    data = content("capped", cap_bytes * seconds)
    written, read = (served(realm, "bytes_total", op=op) for op in ("write", "read"))
    with open(writer / "capped", "wb", buffering=0) as file:
        for offset in range(0, len(data), PIECE_BYTES):
            file.write(data[offset:offset + PIECE_BYTES])
        unstored = len(data) - (served(realm, "bytes_total", op="write") - written)
        assert unstored <= 4 * cap_bytes
        check(reader, {"capped": data})
    assert len(data) <= served(realm, "bytes_total", op="write") - written <= 1.1 * len(data)
    assert len(data) <= served(realm, "bytes_total", op="read") - read <= 1.25 * len(data)


def read_direct(path, offset):
    fd = os.open(path, os.O_RDONLY | os.O_DIRECT)
    try:
        with mmap.mmap(-1, MIB) as buffer:
            assert os.preadv(fd, [buffer], offset) == MIB
            return bytes(buffer)
    finally:
        os.close(fd)


def requests_outwait_every_timeout(realm, root, other):
    """A write on `root` queues up behind twenty seconds of reads of what `other` has stored."""
    realm.cli("volume", "set", "demo/data", "--max-bandwidth", "none")
    write_synced(other / "wanted", data := content("wanted", 20 * MIB))
    realm.cli("volume", "set", "demo/data", "--max-bandwidth", "1M")
    time.sleep(2)  # within which a cap takes effect
    with ThreadPoolExecutor(20) as pool:
        parts = pool.map(lambda offset: read_direct(root / "wanted", offset),
                         reversed(range(0, len(data), MIB)))
        wait_until(lambda: served(realm, "queue_depth") >= 8)
        write_synced(root / "late", late := content("late", 2 * MIB))
        assert b"".join(reversed(list(parts))) == data
    check(other, {"late": late})


def test_a_low_cap_does_no_harm(small_realm):
    reader = small_realm.mount()
    a_low_cap_does_no_harm(small_realm, small_realm.mnt, reader.path, 2 * MIB, 6)
    assert_blames_no_node(small_realm.metrics("client"))
    assert_blames_no_node(reader.metrics())


@pytest.mark.soak
def test_requests_outwait_every_timeout(make_realm):
    realm = make_realm(mds={"lease_ms": 2000})
    requests_outwait_every_timeout(realm, realm.mnt, realm.mount().path)
    assert_blames_no_node(realm.metrics("client"))
