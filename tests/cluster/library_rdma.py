"""A scene for guest_rdma.py."""

import errno

from harness import KIB, MIB
from libbulkhead import Queue, call, connect, errno_of, open_file, pread, pwrite
from library_data import CREATE, config_with, slices
from library_process import in_child
from test_durability import content


def reads_writes_and_forks(realm):
    data = content("library", 2 * MIB)
    volume = connect(realm.config)
    file = open_file(volume, "library", CREATE)
    pwrite(file, data)
    call("fsync", file)
    queue = Queue(volume)
    ranges = [(i * 30 * KIB + i, 20 * KIB) for i in range(64)]
    requests = queue.reads(file, ranges)
    queue.submit(requests)
    automatic = config_with(realm, "automatic", transport="auto")

    def child():
        assert errno_of(connect, realm.config) == errno.ENOTSUP
        own = connect(automatic)
        assert pread(open_file(own, "library"), len(data)) == data
        call("disconnect", own)

    in_child(child)
    assert queue.finish(requests) == slices(data, ranges)
    assert queue.run(queue.reads(file, ranges)) == slices(data, ranges)
    call("disconnect", volume)
