"""libbulkhead through ctypes. A failure raises OSError, with the library's own line."""

import ctypes
import functools
import os
import sys
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_uint32, c_uint64, c_void_p

from harness import BIN, PATIENCE_SEC, Realm, run

BUILD = BIN.parent
PATH = BUILD / "lib/libbulkhead.so.1"
READ, WRITE, FSYNC = 1, 2, 3
READ_ONLY, COMMIT_ON_CLOSE, NOFOLLOW, NOREPLACE = (1 << bit for bit in range(24, 28))


def structure(*groups):
    fields = [(name, kind) for kind, names in groups for name in names.split()]
    return type("Structure", (ctypes.Structure,), {"_fields_": fields})


Options = structure((c_uint32, "size flags"), (c_char_p, "config key_file"),
                    (c_uint64, "memory_bytes"))
Attr = structure((c_uint64, "ino size blocks"), (c_uint32, "mode nlink uid gid"),
                 (c_int64 * 2, "atime mtime ctime"), (c_uint64 * 5, "reserved"))
Entry = structure((Attr, "attr"), (ctypes.c_char * 256, "name"))
Request = structure((c_uint32, "op flags"), (c_void_p, "file buffer"),
                    (c_uint64, "length offset tag"), (c_uint64 * 2, "reserved"))
Completion = structure((c_uint64, "tag"), (c_int64, "result"), (c_uint64 * 2, "reserved"))
LogFunction = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_char_p)


@functools.cache
def load():
    library = ctypes.CDLL(PATH)
    library.bulkhead_last_error.restype = library.bulkhead_version.restype = c_char_p
    for function in library.bulkhead_pread, library.bulkhead_pwrite:
        function.argtypes = c_void_p, c_void_p, c_uint64, c_uint64
        function.restype = c_int64
    library.bulkhead_ftruncate.argtypes = c_void_p, c_uint64
    library.bulkhead_wait.argtypes = c_void_p, POINTER(Completion), c_uint32, c_uint32, c_int
    return library


def call(name, *arguments):
    arguments = [os.fsencode(a) if isinstance(a, str) else a for a in arguments]
    result = getattr(load(), f"bulkhead_{name}")(*arguments)
    if result < 0:
        raise OSError(-result, load().bulkhead_last_error().decode(errors="replace"))
    return result


def make(name, *arguments):
    """For the calls whose last argument takes a new handle."""
    handle = c_void_p()
    call(name, *arguments, byref(handle))
    return handle


def errno_of(function, *arguments):
    try:
        function(*arguments)
    except OSError as error:
        assert error.strerror
        return error.errno
    return 0


def connect(config, flags=0, name="demo/data"):
    return make("connect", name, byref(Options(ctypes.sizeof(Options), flags, bytes(config))))


def open_file(volume, path, flags=os.O_RDONLY, mode=0o644):
    return make("open", volume, path, flags, mode)


def stat(volume, path, flags=0):
    attr = Attr()
    call("stat", volume, path, flags, byref(attr))
    return attr


def pread(file, length, offset=0):
    buffer = ctypes.create_string_buffer(length)
    count = call("pread", file, buffer, length, offset)
    return buffer.raw[:count]


def pwrite(file, data, offset=0):
    assert call("pwrite", file, data, len(data), offset) == len(data)


def listing(volume, path, capacity=7):
    directory = make("opendir", volume, path)
    found = []
    while count := call("readdir", directory, entries := (Entry * capacity)(), capacity):
        found += entries[:count]
    call("closedir", directory)
    return found


class Queue:
    """Its buffers are misaligned, and have guards at both ends."""

    GUARD = b"guard"

    def __init__(self, volume, depth=64):
        self.handle = make("queue_open", volume, depth)
        self.depth = depth
        self.buffers = {}
        self.last_tag = 0

    def request(self, op, file, data=b"", offset=0):
        self.last_tag += 1
        buffer = ctypes.create_string_buffer(self.GUARD + data + self.GUARD)
        self.buffers[self.last_tag] = buffer
        return Request(op, 0, file, ctypes.addressof(buffer) + len(self.GUARD), len(data), offset,
                       self.last_tag)

    def reads(self, file, ranges):
        return [self.request(READ, file, b"?" * length, offset) for offset, length in ranges]

    def contents(self, request):
        raw = self.buffers[request.tag].raw[:-1]
        assert raw.startswith(self.GUARD) and raw.endswith(self.GUARD)
        return raw[len(self.GUARD):-len(self.GUARD)]

    def submit(self, requests):
        return call("submit", self.handle, (Request * len(requests))(*requests), len(requests))

    def wait(self, minimum, timeout_ms=-1):
        completions = (Completion * self.depth)()
        ctypes.memset(completions, 0xFF, ctypes.sizeof(completions))
        count = call("wait", self.handle, completions, minimum, self.depth, timeout_ms)
        assert not any(any(done.reserved) for done in completions[:count])
        return {done.tag: done.result for done in completions[:count]}

    def finish(self, requests):
        """The result of each, or for a read that succeeded its bytes."""
        results = self.wait(len(requests))
        assert sorted(results) == sorted(request.tag for request in requests)
        for request in requests:
            if request.op == READ and results[request.tag] >= 0:
                results[request.tag] = self.contents(request)[:results[request.tag]]
            del self.buffers[request.tag]
        return [results[request.tag] for request in requests]

    def run(self, requests):
        assert self.submit(requests) == len(requests)
        return self.finish(requests)


def run_scene(scene, realm):
    """Runs scene(realm) in a Python of its own, which a sanitized library needs, and forks want.

    Nothing may appear on its standard error.
    """
    libraries = [line.split() for line in run("ldd", PATH).stdout.splitlines()]
    preload = [words[2] for words in libraries if words[0].startswith(("libasan", "libtsan"))]
    result = run(sys.executable, "-B", __file__, scene.__module__, scene.__name__, realm.directory,
                 timeout=max(140, PATIENCE_SEC),
                 env={**os.environ, "LD_PRELOAD": " ".join(preload),
                      "ASAN_OPTIONS": "detect_leaks=0"})
    assert (result.returncode, result.stderr) == (0, ""), f"{scene.__name__}: {result.stderr}"


if __name__ == "__main__":
    import importlib
    import pathlib
    import traceback

    del os.environ["LD_PRELOAD"], os.environ["ASAN_OPTIONS"]
    chosen = getattr(importlib.import_module(sys.argv[1]), sys.argv[2])
    try:
        chosen(Realm(pathlib.Path(sys.argv[3])))
    except Exception:
        traceback.print_exc()
        os._exit(1)  # the library's exit handler would wait for daemons that the scene left frozen
