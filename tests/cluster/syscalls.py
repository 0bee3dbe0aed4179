"""System calls that Python does not wrap, and running a function as another user."""

import ctypes
import os
import pickle

LIBC = ctypes.CDLL(None, use_errno=True)
AT_FDCWD = -100
NOREPLACE, EXCHANGE, WHITEOUT = 1, 2, 4
KEEP_SIZE, PUNCH_HOLE, COLLAPSE_RANGE, ZERO_RANGE = 1, 2, 8, 16
NEW_NETWORK = 0x40000000


def check(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def rename(old, new, flags):
    check(LIBC.renameat2(AT_FDCWD, os.fsencode(old), AT_FDCWD, os.fsencode(new), flags))


def fallocate(fd, mode, offset, length):
    check(LIBC.fallocate64(fd, mode, ctypes.c_int64(offset), ctypes.c_int64(length)))


def unshare(flags):
    check(LIBC.unshare(flags))


def outcome(function, *arguments):
    """What the call returns, or the name of the errno that it raises."""
    try:
        return function(*arguments)
    except OSError as error:
        return os.strerror(error.errno)


def errno_of(function, *arguments):
    """The errno that the call raises, or None."""
    try:
        function(*arguments)
    except OSError as error:
        return error.errno
    return None


def as_user(uid, function, groups=()):
    """The outcome of `function` in a child whose user and group are `uid`."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.setgroups(groups)
            os.setgid(uid)
            os.setuid(uid)
            os.write(writer, pickle.dumps(outcome(function)))
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        result = pipe.read()
    os.waitpid(child, 0)
    return pickle.loads(result)
